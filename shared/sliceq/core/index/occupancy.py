"""Who is on each host, or has claimed chips there, and what it would take to empty it."""

import heapq
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

from sortedcontainers import SortedList

from sliceq.core.index.capacity import Capacity
from sliceq.core.index.layout import HostSet, Layout, chip_bits
from sliceq.core.state.timing import known_end
from sliceq.model.fleet import Pool
from sliceq.model.lifecycle import State
from sliceq.model.resource import Placement, Resource, Tier
from sliceq.model.times import Millis

NEVER: Millis = 1 << 62

Readiness = tuple[Millis, int, int, int]
"""Sorts the host that should be empty soonest first, and ends with its number."""


def footprint(resource: Resource | None) -> Placement:
    return () if resource is None else resource.claim.placement if resource.claim else resource.placement


def can_make_way(resource: Resource) -> bool:
    """Whether its chips can be had: it is spot, or leaving anyway."""
    return resource.spec.tier is Tier.SPOT or resource.state is State.SUSPENDING


def lost_work(resource: Resource, now: Millis) -> int:
    """The chip-milliseconds that preempting it would throw away."""
    return resource.spec.chips * (now - resource.since) if resource.state is State.ACTIVE else 0


def _loss_rate(resource: Resource) -> int:
    return resource.spec.chips if resource.state is State.ACTIVE else 0


class Occupancy:
    """Its views of the hosts are brought up to date only when they are asked for."""

    def __init__(self, layout: Layout, pool: Pool) -> None:
        self.spot_occupants = 0
        self._layout = layout
        self._pool = pool
        self._occupants: dict[str, Resource] = {}
        self._chips: dict[int, dict[str, int]] = {}
        self.drained: dict[int, int] = {}
        self._preemptible: dict[int, SortedList[tuple[Millis, str]]] = {}
        """By the rate at which they gather work to lose, youngest first."""
        self._without_preemptible = _CapacityWithout(layout, can_make_way)
        self._without_claims = _CapacityWithout(layout, lambda occupant: occupant.claim is not None)
        self._stale_readiness: set[int] = set()
        self._stale: set[int] = set()
        """Hosts that have changed since any view was last asked for."""

    def update(self, old: Resource | None, new: Resource | None, before: Placement, after: Placement) -> None:
        """With the footprint of each."""
        if old and before:
            self._note(old, add=False)
        if new and after:
            self._note(new, add=True)
        numbers = self._layout.numbers
        if before is after:
            self._stale.update([numbers[part.host] for part in after])
            return
        for part in before:
            assert old is not None
            self._stale.add(host := numbers[part.host])
            self._chips[host].pop(old.name, None)
        for part in after:
            assert new is not None
            self._stale.add(host := numbers[part.host])
            on_host = self._chips.setdefault(host, {})
            on_host[new.name] = on_host.get(new.name, 0) | chip_bits(part.chips)

    def set_drained(self, host: int, chips: int) -> None:
        self.drained[host] = chips
        self._stale.add(host)

    def _note(self, resource: Resource, add: bool) -> None:
        if add:
            self._occupants[resource.name] = resource
        else:
            del self._occupants[resource.name]
        if can_make_way(resource):
            self.spot_occupants += (1 if add else -1) * (resource.spec.tier is Tier.SPOT)
            rate, entry = _loss_rate(resource), (-resource.since, resource.name)
            if rate not in self._preemptible:
                self._preemptible[rate] = SortedList()
            (self._preemptible[rate].add if add else self._preemptible[rate].remove)(entry)

    def on(self, host: int) -> list[Resource]:
        return [self._occupants[name] for name in self._chips.get(host, ())]

    def occupants(self) -> Iterable[Resource]:
        return self._occupants.values()

    def chips_of(self, resource: Resource, host: int) -> int:
        return self._chips[host][resource.name]

    def _tell_views(self) -> None:
        if self._stale:
            for stale in (self._without_preemptible.stale, self._without_claims.stale, self._stale_readiness):
                stale |= self._stale
            self._stale.clear()

    def without_preemptible(self) -> tuple[Capacity, HostSet]:
        """The capacity if all that can make way were gone, host states aside, and the hosts where something can."""
        self._tell_views()
        return self._without_preemptible.refreshed(self)

    def without_claims(self) -> Capacity:
        """The capacity if no chip were claimed, host states aside."""
        self._tell_views()
        return self._without_claims.refreshed(self)[0]

    def cheapest_to_preempt(self, now: Millis) -> Iterator[Resource]:
        lines = [(self._occupants[name] for _, name in line) for line in self._preemptible.values()]
        return heapq.merge(*lines, key=lambda occupant: (lost_work(occupant, now), occupant.name))

    def _ends(self, host: int) -> list[tuple[Millis, Resource]]:
        """When each occupant is known to be gone. Spot work is left out, since it need not be waited for."""
        ends = [(known_end(t, self._pool), t) for t in self.on(host) if t.spec.tier is not Tier.SPOT]
        return [(NEVER if end is None else end, occupant) for end, occupant in ends]

    def room_at(self, host: int, chips: int) -> Millis:
        """When that many of the host's chips are known to be free."""
        drained = self.drained.get(host, 0)
        spare = self._layout.chips_per_host - chips - drained.bit_count()
        if spare < 0:
            return NEVER
        if not spare and not drained:
            return max([end for end, _ in self._ends(host)], default=0)
        for end, occupant in sorted(self._ends(host), key=lambda entry: -entry[0]):
            spare -= (self.chips_of(occupant, host) & ~drained).bit_count()
            if spare < 0:
                return end
        return 0

    def readiness(self, host: int) -> Readiness:
        """By known end. Without one, few occupants leave sooner than many, and young ones sooner than old."""
        ends = self._ends(host)
        oldest = min((occupant.since for _, occupant in ends), default=0)
        return max((end for end, _ in ends), default=0), len(ends), -oldest, host

    @cached_property
    def _readiness(self) -> tuple[list[Readiness], SortedList[Readiness]]:
        keys = [(0, 0, 0, host) for host in range(len(self._layout.names))]
        return keys, SortedList(keys)

    def soonest_empty(self) -> Iterator[int]:
        self._tell_views()
        keys, order = self._readiness
        for host in self._stale_readiness:
            if (key := self.readiness(host)) != keys[host]:
                order.remove(keys[host])
                order.add(key)
                keys[host] = key
        self._stale_readiness.clear()
        return (key[-1] for key in order)


class _CapacityWithout:
    def __init__(self, layout: Layout, is_left_out: Callable[[Resource], bool]) -> None:
        self.stale: set[int] = set()
        self._layout = layout
        self._is_left_out = is_left_out
        self._affected: HostSet = 0

    @cached_property
    def _capacity(self) -> Capacity:
        return Capacity(self._layout)

    def refreshed(self, occupancy: Occupancy) -> tuple[Capacity, HostSet]:
        for host in self.stale:
            staying, bit = 0, 1 << host
            self._affected &= ~bit
            for occupant in occupancy.on(host):
                if self._is_left_out(occupant):
                    self._affected |= bit
                else:
                    staying |= occupancy.chips_of(occupant, host)
            self._capacity.set_allocated(host, staying | occupancy.drained.get(host, 0) & self._capacity.all_chips)
        self.stale.clear()
        return self._capacity, self._affected
