"""What would let a request start now. The core itself proves each, by trying it as an `update`."""

from bisect import bisect_left
from collections.abc import Iterator
from typing import Any, NamedTuple

from msgspec.structs import replace

from sliceq.core.decide import decide
from sliceq.core.index.location import Location
from sliceq.core.index.shape import shape_of
from sliceq.core.policy.scheduler import Scheduler
from sliceq.core.state.policies import in_its_queue
from sliceq.core.state.timing import driver_times, run_limit
from sliceq.model.accelerators import type_name
from sliceq.model.commands import Loosening, Update
from sliceq.model.lifecycle import QUEUED
from sliceq.model.resource import Resource, Tier
from sliceq.model.settings import Settings
from sliceq.model.times import DAY, HOUR, MINUTE, SECOND, Millis, span

_ONLY_FOR_UPDATE = ("--no-valid-after", "--on-demand", "--no-placement", "--any-host")
_QUEUES_TRIED = 16


class Suggestion(NamedTuple):
    kind: str
    text: str
    update_flags: str
    update: Update
    preempts: bool = False

    @property
    def flags(self) -> str:
        """What to add to `sliceq create`. Empty where something is to be left out."""
        return "" if self.update_flags in _ONLY_FOR_UPDATE else self.update_flags


def suggestions(location: Location, resource: Resource, now: Millis) -> list[Suggestion]:
    with location.trial():
        decide(location, [], now, Settings())  # a timer that is due may let it start as it is
        current = location.resources.get(resource.name)
        if current is None or current.state not in QUEUED or current.claim:
            return []
        return list(_Ideas(location, current, now).run())


class _Ideas:
    def __init__(self, location: Location, resource: Resource, now: Millis) -> None:
        self._location = location
        self._resource = resource
        self._now = now
        self._spec = resource.spec
        self._pool = location.pools[resource.spec.pool]

    def run(self) -> Iterator[Suggestion]:
        for ideas in (
            self._sooner(),
            self._reserved(),
            self._other_queues(),
            self._borrowing(),
            self._other_tiers(),
            self._unconstrained(),
            self._any_host(),
            self._smaller(),
            self._shorter(),
        ):
            if proved := next(filter(None, map(self._prove, ideas)), None):
                yield proved

    def _update(self, **changes: Any) -> Update:
        return Update(location=self._location.name, name=self._resource.name, **changes)

    def _idea(self, kind: str, text: str, flags: str, loosening: Loosening) -> Suggestion:
        return Suggestion(kind, text, flags, self._update(loosening=loosening))

    def _prove(self, idea: Suggestion) -> Suggestion | None:
        with self._location.trial():
            decide(self._location, [idea.update], self._now, Settings())
            result = self._location.resources.get(self._resource.name)
        return idea._replace(preempts=bool(result.claim)) if result and (result.placement or result.claim) else None

    def _sooner(self) -> Iterator[Suggestion]:
        if (self._spec.valid_after or 0) > self._now:
            yield self._idea(
                "sooner", "without its valid-after time", "--no-valid-after", Loosening(drop_valid_after=True)
            )

    def _reserved(self) -> Iterator[Suggestion]:
        projects = {each.project for each in self._location.fleet.reservations.values()}
        if self._spec.tier is not Tier.RESERVED and self._resource.project in projects:
            yield self._idea("reserved", "on its project's reservation", "--reserved", Loosening(tier=Tier.RESERVED))

    def _other_queues(self) -> Iterator[Suggestion]:
        """Those that leave its tier alone come first, and then those of higher priority."""
        fleet, spec = self._location.fleet, self._spec
        own_limit = run_limit(spec, self._pool.config)
        names = [name for name, hosts in self._pool.layout.queues.items() if hosts and name != spec.queue]
        names.sort(key=lambda name: (fleet.queues[name].tier == Tier.SPOT, -fleet.queues[name].priority))
        for name in names[:_QUEUES_TRIED]:
            there = in_its_queue(fleet, replace(spec, queue=name))
            text, limit = f"in queue {name}", run_limit(there, self._pool.config)
            if there.tier is not spec.tier:
                text += f", as {there.tier}"
            if limit and limit < (own_limit or limit + 1):
                text += f", with a limit of {span(limit / SECOND)}"
            yield self._idea("queue", text, f"--queue {name}", Loosening(queue=name))

    def _any_host(self) -> Iterator[Suggestion]:
        if self._spec.hosts or self._spec.exclude:
            yield self._idea("any-host", "on any host", "--any-host", Loosening(drop_hosts=True))

    def _borrowing(self) -> Iterator[Suggestion]:
        if self._spec.tier is Tier.ON_DEMAND and not self._spec.borrow:
            yield self._idea("borrow", "by borrowing beyond its quota", "--borrow", Loosening(borrow=True))

    def _other_tiers(self) -> Iterator[Suggestion]:
        if self._spec.tier is Tier.RESERVED:
            yield self._idea("on-demand", "as on-demand", "--on-demand", Loosening(tier=Tier.ON_DEMAND))
        if self._spec.tier is not Tier.SPOT:
            yield self._idea("spot", "as spot", "--spot", Loosening(tier=Tier.SPOT))

    def _unconstrained(self) -> Iterator[Suggestion]:
        if self._spec.constraint:
            yield self._idea(
                "unconstrained", "without its constraint", "--no-placement", Loosening(drop_placement=True)
            )

    def _smaller(self) -> Iterator[Suggestion]:
        """The largest that starts: fewer nodes, or else one smaller node."""
        nodes, pool, whole = self._spec.nodes, self._spec.pool, self._pool.config.chips_per_host
        chips = int(nodes[0].chips)
        sizes = [*range(chips - whole, whole, -whole), *range(min(whole, chips - 1), 0, -1)]

        def idea(rung: int) -> Suggestion:
            if (count := len(nodes) - 1 - rung) > 0:
                text = f"with {count} of its {len(nodes)} nodes"
                return self._idea("smaller", text, f"--nodes {count}", Loosening(node_count=count))
            type_ = type_name(pool, sizes[-count])
            flags = f"--type {type_} --nodes 1" if len(nodes) > 1 else f"--type {type_}"
            return self._idea(
                "smaller", f"as one {type_}", flags, Loosening(node_count=1, pool=pool, chips=sizes[-count])
            )

        rungs = range(len(nodes) - 1 + len(sizes))
        first = bisect_left(rungs, True, key=lambda rung: self._prove(idea(rung)) is not None)
        return map(idea, rungs[first : first + 1])

    def _shorter(self) -> Iterator[Suggestion]:
        """Limits that end before a hold or a reservation begins, longest first."""
        limits = Scheduler(self._location, self._pool, self._now).limits
        ends = {cutoff.time for cutoff in limits.cutoffs(shape_of(self._resource), self._resource) if cutoff.time}
        gaps = {end - self._now - sum(driver_times(self._pool.config.driver)) for end in ends}
        for gap in sorted(gaps | {gap - limits.preemption_time() for gap in gaps}, reverse=True):
            limit = _rounded_down(gap + self._spec.time_used)
            if self._spec.time_used < limit < (self._spec.max_run or gap + 1):
                text = span(limit / SECOND)
                yield Suggestion("shorter", f"with a limit of {text}", f"--for {text}", self._update(max_run=limit))


def _rounded_down(gap: Millis) -> Millis:
    """To what `span` can spell, leaving the user a minute or two to act where the gap allows."""
    unit = HOUR if gap > DAY else MINUTE if gap > 10 * MINUTE else SECOND
    return (gap - min(MINUTE, gap // 10)) // unit * unit
