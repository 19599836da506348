"""Tries new fleets on copies of their locations, beside the event loop."""

import asyncio
from collections.abc import Callable, Sequence
from typing import TypeVar

from msgspec.structs import replace

from sliceq.api.views import ErrorView, FleetTrialView, ResourceView, error_json
from sliceq.core.index.location import Location
from sliceq.explain.fleet_trial import refusal_of, try_fleet
from sliceq.model.commands import ApplyFleet
from sliceq.model.errors import Error, Refused
from sliceq.model.records import Key, Kind, answer_id
from sliceq.model.settings import Settings
from sliceq.model.times import Millis
from sliceq.runtime.clock import now
from sliceq_status.store.catalog import Catalog

T = TypeVar("T")

_MOST_LISTED = 10_000


async def trial_view(
    catalog: Catalog, commands: Sequence[ApplyFleet], record_bytes: int, ended: list[ResourceView]
) -> FleetTrialView:
    trials = await _on_copies(catalog, commands, record_bytes, try_fleet)
    failed, refusal = [each for trial in trials for each in trial.failed], _joined([each.refusal for each in trials])
    return FleetTrialView(
        ended_by_maintenance=ended,
        refusal=refusal and ErrorView(**error_json(refusal)),
        failed=failed[:_MOST_LISTED],
        failed_count=sum(each.tasks or 1 for each in failed),
        cannot_start_again=[each for trial in trials for each in trial.cannot_start_again][:_MOST_LISTED],
        deleted_count=sum(trial.deleted for trial in trials),
    )


async def check_all_locations(catalog: Catalog, commands: Sequence[ApplyFleet], record_bytes: int) -> None:
    """Each location decides on its own, so a file of several is sent only if none of them would refuse it."""
    if len(commands) < 2 or any(_is_a_repeat(catalog, each) for each in commands):
        return
    if refusal := _joined(await _on_copies(catalog, commands, record_bytes, refusal_of)):
        raise Refused.of(refusal, " (no location was changed)")


def _is_a_repeat(catalog: Catalog, command: ApplyFleet) -> bool:
    """It must get its first answer again."""
    assert command.retry is not None
    key = Key(command.location, Kind.ANSWER, answer_id(command.subject, command.retry.id))
    return catalog.table.get(key) is not None


def _joined(errors: list[Error | None]) -> Error | None:
    refusals = [error for error in errors if error]
    return joined(refusals) if refusals else None


def joined(refusals: list[Error]) -> Error:
    """The first location's refusal, with what the others said added to its message."""
    return replace(refusals[0], message="; ".join(each.message for each in refusals))


async def _on_copies(
    catalog: Catalog,
    commands: Sequence[ApplyFleet],
    record_bytes: int,
    work: Callable[[Location, ApplyFleet, Millis, Settings], T],
) -> list[T]:
    """A location that is new has nothing to lose."""

    async def on_copy(command: ApplyFleet) -> T:
        records, (seq, time) = catalog.snapshot(command.location), catalog.table.clocks[command.location]
        live = ((key, record) for key, record in records.items() if record is not None)
        copy = await asyncio.to_thread(Location.restore, command.location, seq, time, live)
        return await asyncio.to_thread(work, copy, command, max(now(), time), Settings(record_bytes=record_bytes))

    return [await on_copy(command) for command in commands if command.location in catalog.fleets()]
