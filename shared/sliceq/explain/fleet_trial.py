"""What applying a fleet would cost, found by applying it to a copy of the location."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from sliceq.api.views import AffectedView
from sliceq.core.decide import decide
from sliceq.core.index.location import Location
from sliceq.core.lifecycle import fleet_checks
from sliceq.core.state.timing import takes_turns
from sliceq.model.commands import ApplyFleet
from sliceq.model.errors import Error, Refused
from sliceq.model.events import Deleted, StateChanged
from sliceq.model.jobs import count_of
from sliceq.model.lifecycle import RUNNING, Reason
from sliceq.model.resource import Resource
from sliceq.model.settings import Settings
from sliceq.model.times import Millis


class Trial(NamedTuple):
    refusal: Error | None
    failed: list[AffectedView]
    cannot_start_again: list[AffectedView]
    deleted: int


def refusal_of(location: Location, command: ApplyFleet, now: Millis, settings: Settings) -> Error | None:
    try:
        fleet_checks.check(location, command, now, settings.record_bytes)
    except Refused as refused:
        return refused.error
    return None


def try_fleet(copy: Location, command: ApplyFleet, now: Millis, settings: Settings) -> Trial:
    """It changes `copy`."""
    decide(copy, [], now, settings)  # what is due by now is not the new fleet's doing
    refusal, before = refusal_of(copy, command, now, settings), dict(copy.resources)
    waiting = filter(fleet_checks.is_waiting, before.values())
    failed = {
        each.name: (each, why)
        for each, why in fleet_checks.shut_out(waiting, copy.agents, command, now, settings.record_bytes)
    }
    running = [each for each in before.values() if _may_start_again(copy, each)]
    events = decide(copy, [replace(command, force=True, retry=None)], now, settings)
    for event in events:  # with those that depend on them
        if isinstance(fact := event.data, StateChanged) and fact.reason is Reason.UNSATISFIABLE and fact.error:
            resource = before.get(event.subject) or copy.resources[event.subject]
            failed[event.subject] = replace(resource, rest=fact.rest), fact.error
    return Trial(
        refusal,
        _listed(failed.values()),
        _listed(fleet_checks.shut_out(running, copy.agents, command, now, settings.record_bytes)),
        sum(count_of(it.data.rest) for it in events if isinstance(it.data, Deleted) and it.subject not in failed),
    )


def _may_start_again(location: Location, resource: Resource) -> bool:
    if resource.state not in RUNNING or resource.is_torn_down:
        return False
    spec = resource.spec
    has_retries = spec.job is not None and resource.retried < spec.job.retries
    return spec.requeue or has_retries or takes_turns(spec, location.fleet.pools[spec.pool])


def _listed(found: Iterable[tuple[Resource, Error]]) -> list[AffectedView]:
    """An array's tasks make one entry."""
    groups: dict[str, list[tuple[Resource, Error]]] = {}
    for resource, error in found:
        groups.setdefault(resource.spec.task.array if resource.spec.task else resource.name, []).append(
            (resource, error)
        )
    return [
        AffectedView(name=name, owner=first.owner, tasks=count if first.spec.task else None, message=error.problem)
        for name, group in groups.items()
        for first, error in group[:1]
        for count in [sum(each.count for each, _ in group)]
    ]
