"""Workloads: JSON Lines of commands, each with `at`, or a CSV of jobs."""

import math
import re
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from sliceq.api.queued_resources import queued_resource
from sliceq.core.lifecycle.checks import refusal
from sliceq.model import limits
from sliceq.model.accelerators import type_name
from sliceq.model.commands import Command, Create
from sliceq.model.errors import SliceqError, quoted
from sliceq.model.fleet import Fleet
from sliceq.model.names import Parent, is_id, split_name
from sliceq.model.resource import Node, Tier
from sliceq.model.times import SECOND, Millis
from sliceq.parsing import records
from sliceq.parsing.documents import Invalid, suggest
from sliceq.parsing.files import read_text
from sliceq.parsing.records import Channel, Identity
from sliceq.parsing.typed_times import NO_LIMIT
from sliceq.simulation.job_table import OPTIONAL, BadRow, Row, read_rows

_TIERS = {re.sub("[^a-z]", "", tier): tier for tier in Tier}
# What is meant as JSON goes to the reader that can say what is wrong with it.
_JSON_LINES = re.compile(r"\s*+(?:(?:#|//|```).*+\s*+)*+(?:\[\s*+)?\{")


class Malformed(NamedTuple):
    """A command that admission would refuse."""

    identity: Identity
    cause: Invalid


class Arrival(NamedTuple):
    at: Millis
    line: int
    command: Command | Malformed
    duration: Millis | None = None


def read_workload(path: Path, fleets: dict[str, Fleet]) -> list[Arrival]:
    return arrivals_in(path, read_text(path), fleets)


def arrivals_in(path: Path, text: str, fleets: dict[str, Fleet]) -> list[Arrival]:
    """In order of time, then of line."""
    try:
        arrivals = _commands(text, fleets) if _JSON_LINES.match(text) else _jobs(text, fleets)
        return sorted(arrivals, key=lambda arrival: arrival.at)
    except BadRow as error:
        raise SliceqError(f"{path}: {error}") from None


def _millis(line: int, field: str, seconds: Decimal | None) -> Millis:
    if seconds is None or not 0 <= seconds <= limits.DURATION_SECONDS:
        raise BadRow(line, f"{field} must be a number of seconds from 0 to {limits.DURATION_SECONDS}")
    return round(seconds * SECOND)


def _number(value: object) -> Decimal | None:
    """As everywhere in a command, a number may be in quotes."""
    if isinstance(value, str):
        return Decimal(value) if re.fullmatch(r"[0-9]+(\.[0-9]+)?", value) else None
    return Decimal(value) if isinstance(value, int | float) and not isinstance(value, bool) else None


def _commands(text: str, fleets: dict[str, Fleet]) -> Iterator[Arrival]:
    for line, record in enumerate(text.split("\n"), 1):
        if not record.strip() or record.lstrip().startswith(("#", "//", "```")):
            continue
        if record.lstrip().startswith("["):
            raise BadRow(line, "this is a JSON array; write one object on each line, as `jq -c '.[]'` does")
        try:
            document = records.load(record.encode(), Channel.ADMIN)
        except Invalid as error:
            raise BadRow(line, error.message) from None
        at = _millis(line, '"at"', _number(document.pop("at", None)))
        try:
            channel = records.channel_of(document)
            records.check_size(len(record.encode()), channel)
            commands = records.to_commands_for(lambda: fleets, document, channel, at)
        except Invalid as error:
            yield Arrival(at, line, Malformed(records.identify(document), error))
        else:
            yield from (Arrival(at, line, command) for command in commands)


def _jobs(text: str, fleets: dict[str, Fleet]) -> Iterator[Arrival]:
    # A pool's name means the first location that has such a pool.
    location_of = {pool: name for name, fleet in reversed(fleets.items()) for pool in fleet.pools}
    default_pool = next((pool for fleet in fleets.values() for pool in fleet.pools), "")
    lines: dict[str, int] = {}
    checked: dict[tuple[str | None, ...], Create] = {}
    for row in read_rows(text):
        if re.fullmatch(r"(grand )?(totals?|sum):?", row.text("id") or "", re.IGNORECASE):
            raise BadRow(row.line, "this looks like a row of totals; remove it, or give the job another id")
        pool = row.text("pool") or default_pool
        if pool not in location_of:
            pool = next(filter(None, (fleet.pool_named(pool) for fleet in fleets.values())), pool)
        if pool not in location_of:
            raise BadRow(row.line, f"the fleet has no pool {quoted(pool)}; {suggest(pool, location_of)}")
        at = _millis(row.line, "submit", row.number("submit"))
        # Most rows differ only in id and times, and checking a request is the slow part of reading.
        kind, id_ = tuple(map(row.text, ("chips", *OPTIONAL))), row.text("id") or ""
        if kind not in checked or not is_id(id_):
            checked[kind] = _create(row, location_of[pool], fleets[location_of[pool]], pool)
        create = renamed(checked[kind], id_, at)
        if lines.setdefault(create.name, row.line) != row.line:
            raise BadRow(row.line, f"the id {row.text('id')} is on line {lines[create.name]} too")
        yield Arrival(at, row.line, create, _millis(row.line, "duration", row.seconds("duration")))


def renamed(create: Create, id_: str, at: Millis) -> Create:
    """A copy of the request, with another id and arrival."""
    sizes = [node.chips for node in create.spec.nodes]
    nodes = tuple(Node(f"{id_}-{index}" if len(sizes) > 1 else id_, chips) for index, chips in enumerate(sizes))
    spec = replace(create.spec, arrival=at, nodes=nodes)
    return replace(create, name=str(split_name(create.name)._replace(id=id_)), spec=spec)


def _tier(row: Row) -> Tier:
    text = row.text("tier") or Tier.ON_DEMAND
    tier = _TIERS.get(re.sub(r"[\s_-]", "", text.lower()))
    if tier is None:
        raise BadRow(row.line, f"unknown tier {quoted(text)}; use one of: {', '.join(Tier)}")
    return tier


def _create(row: Row, location: str, fleet: Fleet, pool: str) -> Create:
    chips = row.number("chips")
    limit = None if (row.text("limit") or "").lower() in NO_LIMIT else row.seconds("limit")
    if chips is None or chips <= 0:
        raise BadRow(row.line, "chips must be more than 0")
    body = {
        "parent": str(Parent(row.text("project") or "default", location)),
        "queuedResourceId": row.text("id"),
        "queuedResource": queued_resource(
            type_name(pool, fleet.pools[pool].round_up(math.ceil(chips))),
            tier=_tier(row),
            priority=row.whole("priority"),
            requeue=True,
            resumable=row.flag("resumable"),
            max_run=None if limit is None else _millis(row.line, "limit", limit) / SECOND,
        ),
    }
    try:
        (create,) = records.to_commands({"create": body, "owner": row.text("owner")}, Channel.REQUESTS, 0)
    except Invalid as error:
        raise BadRow(row.line, error.message) from None
    assert isinstance(create, Create)
    if wrong := refusal(fleet, split_name(create.name).project, create.spec):
        raise BadRow(row.line, wrong.message)
    return create
