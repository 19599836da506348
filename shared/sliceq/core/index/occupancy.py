"""Who is on each host, or has claimed chips there, and what it would take to empty it."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

from sortedcontainers import SortedList

from sliceq.core.index.capacity import Capacity
from sliceq.core.index.layout import HostSet, Layout, chip_bits
from sliceq.core.index.preemptible import Preemptible, Rung, can_make_way
from sliceq.core.state.timing import driver_times, known_end, safe_for
from sliceq.model.fleet import Pool
from sliceq.model.lifecycle import State
from sliceq.model.resource import Placement, Resource, Tier
from sliceq.model.times import Millis

NEVER: Millis = 1 << 62

Readiness = tuple[Millis, int, int, int]
"""Sorts the host that should be empty soonest first, and ends with its number."""


def footprint(resource: Resource | None) -> Placement:
    return () if resource is None else resource.claim.placement if resource.claim else resource.placement


class Occupancy:
    """Its views of the hosts are brought up to date only when they are asked for."""

    def __init__(self, layout: Layout, pool: Pool) -> None:
        self.preemptible = Preemptible()
        self._layout = layout
        self._pool = pool
        self._occupants: dict[str, Resource] = {}
        self._chips: dict[int, dict[str, int]] = {}
        self.drained: dict[int, int] = {}
        self._views: dict[Rung | str, _CapacityWithout] = {}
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
        self.preemptible.note(resource, add)

    def on(self, host: int) -> list[Resource]:
        return [self._occupants[name] for name in self._chips.get(host, ())]

    def occupants(self) -> Iterable[Resource]:
        return self._occupants.values()

    def chips_of(self, resource: Resource, host: int) -> int:
        return self._chips[host][resource.name]

    def _tell_views(self) -> None:
        if self._stale:
            for stale in (*(view.stale for view in self._views.values()), self._stale_readiness):
                stale |= self._stale
            self._stale.clear()

    def _without(self, key: Rung | str, is_left_out: Callable[[Resource], bool]) -> tuple[Capacity, HostSet]:
        self._tell_views()
        if key not in self._views:
            self._views[key] = _CapacityWithout(self._layout, is_left_out)
            self._views[key].stale.update(self._chips, self.drained)
        return self._views[key].refreshed(self)

    def without_preemptible(self, asker: Rung) -> tuple[Capacity, HostSet]:
        """The capacity if all that can make way were gone, host states aside, and the hosts where something can."""
        return self._without(asker, lambda occupant: can_make_way(occupant, asker))

    def without_spot(self) -> Capacity:
        return self._without("spot", lambda occupant: occupant.tier is Tier.SPOT)[0]

    def without_claims(self) -> Capacity:
        """The capacity if no chip were claimed, host states aside."""
        return self._without("claims", lambda occupant: occupant.claim is not None)[0]

    def cheapest_to_preempt(self, asker: Rung, now: Millis) -> Iterator[Resource]:
        return self.preemptible.cheapest(asker, self._occupants, now)

    def _ends(self, host: int) -> list[tuple[Millis, Resource]]:
        """When a hold's owner is known to be able to have each occupant's chips, if it cannot yet."""
        ends = ((self._in_the_way_until(occupant), occupant) for occupant in self.on(host))
        return [(end, occupant) for end, occupant in ends if end]

    def _in_the_way_until(self, occupant: Resource) -> Millis:
        end, safe = known_end(occupant, self._pool), safe_for(occupant, self._pool)
        end = NEVER if end is None else max(1, end)
        if safe is None:
            return end
        if can_make_way(occupant, Rung(is_spot=False, level=0)):
            return 0
        start = 0 if occupant.state is State.ACTIVE else driver_times(self._pool.driver)[0]
        return min(end, (occupant.claim.start if occupant.claim else occupant.since) + start + safe)

    def emptied_at(self, host: int) -> Millis:
        """When all of its spot work is known to be gone, with no preemption."""
        ends = (known_end(each, self._pool) for each in self.on(host) if each.tier is Tier.SPOT)
        return max((NEVER if end is None else end for end in ends), default=0)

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
