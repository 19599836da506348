"""Workloads: JSON Lines of commands, each with `at`, or a CSV of jobs."""

import math
import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from sliceq.api.queued_resources import queued_resource
from sliceq.core.lifecycle.spelling import as_the_fleet_spells_it
from sliceq.model import limits
from sliceq.model.accelerators import type_name
from sliceq.model.commands import Command, Create
from sliceq.model.errors import SliceqError, quoted, some
from sliceq.model.fleet import Fleet, default_of, name_in
from sliceq.model.names import Parent, is_id, split_name
from sliceq.model.resource import Node, Spec, Tier
from sliceq.model.sizes import UNNAMED, Chips
from sliceq.model.times import SECOND, Millis
from sliceq.parsing import records
from sliceq.parsing.documents import Invalid, suggest
from sliceq.parsing.files import read_text
from sliceq.parsing.records import Channel, Identity
from sliceq.parsing.typed_times import NO_LIMIT
from sliceq.simulation.job_table import OPTIONAL, BadRow, Row, read_rows
from sliceq.simulation.targets import Target, refusal_in_its_queue, targets_in

_TIERS = {re.sub("[^a-z]", "", tier): tier for tier in Tier}
_LEAST_PART = 1e-4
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
    return arrivals_in(path, read_text(path), fleets, lambda _: None)


def arrivals_in(path: Path, text: str, fleets: dict[str, Fleet], warn: Callable[[str], None]) -> list[Arrival]:
    """In order of time, then of line."""
    try:
        arrivals = _commands(text, fleets) if _JSON_LINES.match(text) else _jobs(text, fleets, warn)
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


def _jobs(text: str, fleets: dict[str, Fleet], warn: Callable[[str], None]) -> Iterator[Arrival]:
    requests = _RowRequests(fleets, warn)
    lines: dict[str, int] = {}
    checked: dict[tuple[str | None, ...], Create] = {}
    for row in read_rows(text, warn):
        if re.fullmatch(r"(grand )?(totals?|sum):?", row.text("id") or "", re.IGNORECASE):
            raise BadRow(row.line, "this looks like a row of totals; remove it, or give the job another id")
        at = _millis(row.line, "submit", row.number("submit"))
        # Most rows differ only in id and times, and checking a request is the slow part of reading.
        kind, id_ = tuple(map(row.text, ("chips", *OPTIONAL))), row.text("id") or ""
        if kind not in checked or not is_id(id_):
            checked[kind] = requests.create_for(row)
        create = renamed(checked[kind], id_, at)
        if lines.setdefault(create.name, row.line) != row.line:
            raise BadRow(row.line, f"the id {row.text('id')} is on line {lines[create.name]} too")
        yield Arrival(at, row.line, create, _millis(row.line, "duration", row.seconds("duration")))


def renamed(create: Create, id_: str, at: Millis) -> Create:
    """A copy of the request, with another id and arrival."""
    several = len(create.spec.nodes) > 1
    nodes = tuple(replace(node, id=f"{id_}-{n}" if several else id_) for n, node in enumerate(create.spec.nodes))
    spec = replace(create.spec, arrival=at, nodes=nodes)
    return replace(create, name=str(split_name(create.name)._replace(id=id_)), spec=spec)


def _tier(row: Row) -> Tier:
    text = row.text("tier") or Tier.ON_DEMAND
    tier = _TIERS.get(re.sub(r"[\s_-]", "", text.lower()))
    if tier is None:
        raise BadRow(row.line, f"unknown tier {quoted(text)}; use one of: {', '.join(Tier)}")
    return tier


class _RowRequests:
    def __init__(self, fleets: dict[str, Fleet], warn: Callable[[str], None]) -> None:
        self._fleets = fleets
        self._targets = list(targets_in(fleets))
        self._warn = warn
        self._warned: set[str] = set()

    def create_for(self, row: Row) -> Create:
        """On the first of its targets that could hold it. If none could, the simulation fails it on the first."""
        chips = row.number("chips")
        if chips is None or chips < 0:
            raise BadRow(row.line, "chips must be 0 or more")
        creates: list[tuple[Target, Create]] = []
        problems: list[BadRow] = []
        for target in self._targets_for(row, chips):
            try:
                creates.append((target, _create(row, target, chips, self._named(row, "qos"))))
            except BadRow as problem:
                problems.append(problem)
        if not creates:
            raise problems[0]
        target, create = next((each for each in creates if _could_hold(*each)), creates[0])
        named = create.spec.nodes[0].resources or UNNAMED
        if (named.cores or not chips) and not target.counts_cores:
            self._warn_once(row, f"pool {target.name} has no coresPerHost, so no job waits for its cores")
        if named.memory_mib and not target.counts_memory:
            self._warn_once(row, f"pool {target.name} has no memoryPerHost, so no job waits for its memory")
        return create

    def _warn_once(self, row: Row, warning: str) -> None:
        if warning not in self._warned:
            self._warned.add(warning)
            self._warn(f"line {row.line}: {warning}")

    def _named(self, row: Row, column: str) -> str | None:
        """Its queue or its qos. A fleet that has none ignores them, so that one file can be tried on both kinds."""
        name = row.text(column)
        if name and not any(fleet.qos if column == "qos" else fleet.queues for fleet in self._fleets.values()):
            self._warn_once(row, f"the fleet has no {column}, so that column is skipped")
            return None
        return name

    def _targets_for(self, row: Row, chips: Decimal) -> list[Target]:
        pool, queue = row.text("pool"), self._named(row, "queue")
        location = self._location_for(row, pool, queue)
        fleet = self._fleets[location]
        pool = pool and fleet.pool_named(pool)
        if not fleet.queues and not queue:
            pool = pool or next(iter(fleet.pools))
        if queue and not name_in(fleet.queues, queue):
            raise BadRow(row.line, f"{location} has no queue {quoted(queue)}; {suggest(queue, fleet.queues)}")
        queue = name_in(fleet.queues, queue) if queue else default_of(fleet.queues)
        of_pool = [each for each in self._targets if each.location == location and pool in (None, each.name)]
        if found := [each for each in of_pool if each.queue == queue]:
            # Chips mean accelerators where the queue has any, and work with none goes to a pool of cores.
            return sorted(found, key=lambda each: each.pool.is_cpu == bool(chips))
        problem = f"queue {queue} has no host of pool {pool}" if queue else "queue is empty, and none is the default"
        others = some(list(dict.fromkeys(each.queue for each in of_pool if each.queue)))
        raise BadRow(row.line, f"{problem}; use one of the queues: {others or '(none)'}")

    def _location_for(self, row: Row, pool: str | None, queue: str | None) -> str:
        """The first that has its pool and its queue, or else its pool."""
        pools = {name: at for at, fleet in reversed(self._fleets.items()) for name in fleet.pools}
        having = [at for at, fleet in self._fleets.items() if fleet.pools and (not pool or fleet.pool_named(pool))]
        if not having:
            raise BadRow(row.line, f"the fleet has no pool {quoted(pool or '')}; {suggest(pool or '', pools)}")
        with_queue = (at for at in having if queue and name_in(self._fleets[at].queues, queue))
        return next(with_queue, pools.get(pool or "", having[0]))


def _could_hold(target: Target, create: Create) -> bool:
    named = create.spec.nodes[0].resources or UNNAMED
    has_the_chips = create.spec.chips <= target.hosts * target.pool.chips_per_host
    return has_the_chips and target.has_a_host_with(named.cores or 0, named.memory_mib or 0)


def _valid_size(target: Target, chips: Decimal) -> Chips:
    if not 0 < chips < 1 or target.pool.is_cpu:
        return target.pool.round_up(math.ceil(chips))
    # The fleet reads 0.67 as two thirds, which must not be rounded up to three.
    typed = Spec(target.name, (Node("", max(_LEAST_PART, float(chips))),), Tier.ON_DEMAND, 0)
    return target.pool.round_up(as_the_fleet_spells_it(target.fleet, typed).chips)


def _create(row: Row, target: Target, chips: Decimal, qos: str | None) -> Create:
    limit = None if (row.text("limit") or "").lower() in NO_LIMIT else row.seconds("limit")
    body = {
        "parent": str(Parent(row.text("project") or "default", target.location)),
        "queuedResourceId": row.text("id"),
        "queuedResource": queued_resource(
            type_name(target.name, _valid_size(target, chips)),
            tier=_tier(row),
            priority=row.whole("priority"),
            requeue=True,
            resumable=row.flag("resumable"),
            max_run=None if limit is None else _millis(row.line, "limit", limit) / SECOND,
            cores="all" if (row.text("cores") or "").lower() == "all" else row.whole("cores"),
            memory=row.memory("memory"),
            queue=target.queue,
            qos=qos,
        ),
    }
    try:
        (create,) = records.to_commands({"create": body, "owner": row.text("owner")}, Channel.REQUESTS, 0)
    except Invalid as error:
        raise BadRow(row.line, error.message) from None
    assert isinstance(create, Create)
    if wrong := refusal_in_its_queue(target.fleet, split_name(create.name).project, create.spec):
        raise BadRow(row.line, wrong.message)
    return create
