"""What would let a request start now. The core itself proves each: the request is deleted and asked for anew."""

from bisect import bisect_left
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from sliceq.core.decide import decide
from sliceq.core.index.location import Location
from sliceq.core.index.shape import shape_of
from sliceq.core.policy.limits import HostLimits
from sliceq.core.state.timing import driver_times
from sliceq.model.accelerators import type_name
from sliceq.model.commands import Create, Delete
from sliceq.model.lifecycle import QUEUED
from sliceq.model.resource import Resource, Spec, Tier
from sliceq.model.settings import Settings
from sliceq.model.times import DAY, HOUR, MINUTE, SECOND, Millis, span


class Suggestion(NamedTuple):
    kind: str
    text: str
    flags: str
    """What to add to `sliceq create`. Empty where something is to be left out."""
    spec: Spec
    preempts: bool = False


def suggestions(location: Location, resource: Resource, now: Millis) -> list[Suggestion]:
    with location.trial():
        decide(location, [], now, Settings())  # a timer that is due may let it start as it is
        current = location.resources.get(resource.name)
        if current is None or current.state not in QUEUED or current.claim:
            return []
        decide(location, [Delete(location=location.name, name=resource.name)], now, Settings())
        return list(_Ideas(location, resource, now).run())


class _Ideas:
    def __init__(self, location: Location, resource: Resource, now: Millis) -> None:
        self._location = location
        self._resource = resource
        self._now = now
        self._spec = replace(resource.spec, arrival=now, alternatives=(), chosen=0, task=None)
        self._pool = location.pools[resource.spec.pool]

    def run(self) -> Iterator[Suggestion]:
        if self._prove(Suggestion("unchanged", "", "", self._spec)):
            return  # then no change would be what helps
        for ideas in (
            self._sooner(),
            self._borrowing(),
            self._other_tiers(),
            self._unconstrained(),
            self._smaller(),
            self._shorter(),
        ):
            if proved := next(filter(None, map(self._prove, ideas)), None):
                yield proved

    def _prove(self, idea: Suggestion) -> Suggestion | None:
        location, name = self._location, self._resource.name
        create = Create(
            location=location.name,
            name=name,
            spec=idea.spec,
            queued_resource=self._resource.queued_resource,
            owner=self._resource.owner,
        )
        with location.trial():
            decide(location, [create], self._now, Settings())
            result = location.resources.get(name)
        return idea._replace(preempts=bool(result.claim)) if result and (result.placement or result.claim) else None

    def _sooner(self) -> Iterator[Suggestion]:
        if (self._spec.valid_after or 0) > self._now:
            yield Suggestion("sooner", "without its valid-after time", "", replace(self._spec, valid_after=None))

    def _borrowing(self) -> Iterator[Suggestion]:
        if self._spec.tier is Tier.ON_DEMAND and not self._spec.borrow:
            yield Suggestion("borrow", "by borrowing beyond its quota", "--borrow", replace(self._spec, borrow=True))

    def _other_tiers(self) -> Iterator[Suggestion]:
        if self._spec.tier is Tier.RESERVED:
            yield Suggestion(
                "on-demand", "as on-demand", "", replace(self._spec, tier=Tier.ON_DEMAND, reservation=None)
            )
        if self._spec.tier is not Tier.SPOT:
            yield Suggestion(
                "spot", "as spot", "--spot", replace(self._spec, tier=Tier.SPOT, reservation=None, borrow=False)
            )

    def _unconstrained(self) -> Iterator[Suggestion]:
        if self._spec.constraint:
            yield Suggestion("unconstrained", "without its constraint", "", replace(self._spec, constraint=None))

    def _smaller(self) -> Iterator[Suggestion]:
        """The largest that starts: fewer nodes, or else one smaller node."""
        nodes, whole = self._spec.nodes, self._pool.config.chips_per_host
        chips = nodes[0].chips
        sizes = [*range(chips - whole, whole, -whole), *range(min(whole, chips - 1), 0, -1)]

        def idea(rung: int) -> Suggestion:
            if (count := len(nodes) - 1 - rung) > 0:
                text = f"with {count} of its {len(nodes)} nodes"
                return Suggestion("smaller", text, f"--nodes {count}", replace(self._spec, nodes=nodes[:count]))
            node = replace(nodes[0], chips=sizes[-count])
            type_ = type_name(self._spec.pool, node.chips)
            flags = f"--type {type_}" + " --nodes 1" * (len(nodes) > 1)
            return Suggestion("smaller", f"as one {type_}", flags, replace(self._spec, nodes=(node,)))

        rungs = range(len(nodes) - 1 + len(sizes))
        first = bisect_left(rungs, True, key=lambda rung: self._prove(idea(rung)) is not None)
        return map(idea, rungs[first : first + 1])

    def _shorter(self) -> Iterator[Suggestion]:
        """Limits that end before a hold or a reservation begins, longest first."""
        limits = HostLimits(self._location, self._pool, self._now)
        ends = {cutoff.time for cutoff in limits.cutoffs(shape_of(self._resource)) if cutoff.time}
        gaps = {end - self._now - sum(driver_times(self._pool.config.driver)) for end in ends}
        for gap in sorted(gaps | {gap - limits.preemption_time() for gap in gaps}, reverse=True):
            limit = _rounded_down(gap)
            if 0 < limit < (self._spec.max_run or gap + 1):
                text = span(limit / SECOND)
                yield Suggestion(
                    "shorter", f"with a limit of {text}", f"--for {text}", replace(self._spec, max_run=limit)
                )


def _rounded_down(gap: Millis) -> Millis:
    """To what `span` can spell, leaving the user a minute or two to act where the gap allows."""
    unit = HOUR if gap > DAY else MINUTE if gap > 10 * MINUTE else SECOND
    return (gap - min(MINUTE, gap // 10)) // unit * unit
