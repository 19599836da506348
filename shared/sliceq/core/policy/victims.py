"""Chooses whom to preempt: a proved placement, little lost work, and nobody who could be spared."""

from collections.abc import Iterator
from typing import NamedTuple

from sliceq.core.index.layout import HostSet
from sliceq.core.index.occupancy import lost_work, yields
from sliceq.core.index.pool import PoolIndex
from sliceq.core.index.shape import Shape
from sliceq.core.placement.constraint_filter import OtherTags
from sliceq.core.placement.packing import Packing
from sliceq.core.placement.shortlist import on_best_hosts, shortlists
from sliceq.model.lifecycle import State
from sliceq.model.resource import Resource
from sliceq.model.times import Millis

Cost = tuple[float, float]
"""Lost work, then the number of requests preempted."""


class Preemption(NamedTuple):
    packing: Packing
    victims: list[Resource]
    """They include requests that are leaving already, and cost nothing."""


class VictimSearch:
    def __init__(self, pool: PoolIndex, shape: Shape, allowed: HostSet, now: Millis) -> None:
        self._pool = pool
        self._shape = shape
        self._allowed = allowed
        self._now = now
        self._firm, self._yielding_hosts = pool.occupancy.without_yielding()

    def run(self) -> Preemption | None:
        proposals = {tuple(victim.name for victim in victims): victims for victims in self._proposals()}
        proved = [preemption for victims in proposals.values() if (preemption := self._prove(victims))]
        return min(proved, key=lambda preemption: self._cost(preemption.victims), default=None)

    def _cost(self, victims: list[Resource], shared: bool = False) -> Cost:
        """With `shared`, a victim's cost is spread over its hosts."""
        parts = [(victim, 1 / len(victim.placement) if shared else 1) for victim in victims]
        return (
            sum(lost_work(victim, self._now) * part for victim, part in parts),
            sum(part for victim, part in parts if victim.state is not State.SUSPENDING),
        )

    def _proposals(self) -> Iterator[list[Resource]]:
        """A victim with several hosts is dear if one of them is needed and cheap if all are, so both are tried."""
        views = [(OtherTags.NOW, self._allowed)]
        if self._shape.constraint:  # the victims' own tags may be what is in the way
            views.append((OtherTags.EMPTIED, self._allowed & self._firm.idle))
        for other_tags, allowed in views:
            if not self._pool.finder.on(self._firm, self._shape, allowed, other_tags):
                continue
            for shared in (False, True):
                needs: dict[int, int] = {}
                for shares in self._on_cheapest_hosts(other_tags, allowed, shared) or ():
                    for host, chips in shares:
                        needs[host] = needs.get(host, 0) + chips.bit_count()
                if other_tags is OtherTags.EMPTIED:
                    needs = dict.fromkeys(needs, self._pool.layout.chips_per_host)
                yield list({v.name: v for host, chips in needs.items() for v in self._to_free(host, chips)}.values())

    def _on_cheapest_hosts(self, other_tags: OtherTags, allowed: HostSet, shared: bool) -> Packing | None:
        pool, sizes = self._pool, self._shape.sizes
        chips = min(sizes[0], pool.layout.chips_per_host)
        victims = pool.occupancy.cheapest_to_preempt(self._now)
        leaders = (pool.layout.numbers[member.host] for victim in victims for member in victim.placement)
        useful = allowed & self._yielding_hosts & self._firm.with_room(sizes[-1])
        untouched = allowed & ~self._yielding_hosts
        return on_best_hosts(
            shortlists(pool.layout, leaders, useful, sum(map(pool.config.hosts_for, sizes))),
            lambda host: self._cost(self._to_free(host, chips), shared),
            lambda hosts: pool.finder.on(self._firm, self._shape, hosts | untouched, other_tags),
        )

    def _to_free(self, host: int, chips: int) -> list[Resource]:
        """The cheapest victims that leave that many of the host's chips free, or as many as can be."""
        capacity, occupancy = self._pool.capacity, self._pool.occupancy
        occupants = sorted(filter(yields, occupancy.on(host)), key=lambda occupant: occupant.first_seq)
        if chips == capacity.layout.chips_per_host:
            return occupants
        cheapest: dict[int, list[Resource]] = {min(chips, capacity.free[host]): []}
        for occupant in occupants:
            gain = (occupancy.chips_of(occupant, host) & ~capacity.promised[host]).bit_count()
            for free, victims in list(cheapest.items()):
                more = min(chips, free + gain)
                if more not in cheapest or self._cost([*victims, occupant]) < self._cost(cheapest[more]):
                    cheapest[more] = [*victims, occupant]
        return cheapest[max(cheapest)]

    def _prove(self, victims: list[Resource]) -> Preemption | None:
        """Takes them all out for a trial, then puts back each that is not in the way, dearest first."""
        pool = self._pool
        for victim in victims:
            pool.vacate(victim)
        packing, needed = pool.finder.now(self._shape, self._allowed), []
        for victim in sorted(victims, key=lambda victim: (self._cost([victim]), -victim.first_seq), reverse=True):
            pool.occupy(victim)
            if packing and (spared := pool.finder.now(self._shape, self._allowed)):
                packing = spared
            elif packing:
                pool.vacate(victim)
                needed.append(victim)
        for victim in needed:
            pool.occupy(victim)
        return Preemption(packing, needed) if packing and needed else None
