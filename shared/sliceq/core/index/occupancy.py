"""Who is on each host, or has claimed chips there, and what it would take to empty it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial

from sortedcontainers import SortedList

from sliceq.core.index.capacity import Capacity
from sliceq.core.index.layout import HostSet, Layout
from sliceq.core.index.needs import Need, Pick
from sliceq.core.index.preemptible import Asker, Preemptible
from sliceq.core.index.room import Room
from sliceq.core.index.shares import Shares
from sliceq.core.state.timing import driver_times, known_end, safe_for
from sliceq.model.fleet import Pool
from sliceq.model.lifecycle import State
from sliceq.model.resource import Placement, Resource, Tier
from sliceq.model.times import Millis

NEVER: Millis = 1 << 62
_VIEWS_FOR_TURNS = 4

Readiness = tuple[Millis, int, int, int]
"""Sorts the host that should be empty soonest first, and ends with its number."""


def footprint(resource: Resource | None) -> Placement:
    """Its chips, or those that it has claimed."""
    if resource is None:
        return ()
    if attempt := resource.current_attempt:
        return attempt.placement
    return resource.waiting.claim.placement if resource.waiting and resource.waiting.claim else ()


class Occupancy:
    """Its views of the hosts are brought up to date only when they are asked for."""

    def __init__(self, layout: Layout, pool: Pool, shares: Shares) -> None:
        self.preemptible = Preemptible(shares, has_turns=pool.turn_seconds is not None)
        self._layout = layout
        self._pool = pool
        self._occupants: dict[str, Resource] = {}
        self._picks: dict[int, dict[str, list[Pick]]] = {}
        self.drained: dict[int, int] = {}
        self._views: dict[Asker | str, _CapacityWithout] = {}
        self._stale_readiness: set[int] = set()
        self._stale: set[int] = set()
        """Hosts that have changed since any view was last asked for."""

    def update(self, old: Resource | None, new: Resource | None, before: list[Pick], after: list[Pick]) -> None:
        """With the footprint of each."""
        if old and before:
            self._note(old, add=False)
        if new and after:
            self._note(new, add=True)
        if before is after:
            self._stale.update([pick.host for pick in after])
            return
        for pick in before:
            assert old is not None
            self._stale.add(pick.host)
            self._picks[pick.host].pop(old.name, None)
        for pick in after:
            assert new is not None
            self._stale.add(pick.host)
            self._picks.setdefault(pick.host, {}).setdefault(new.name, []).append(pick)

    def follow_size(self, host: int) -> None:
        self._stale.add(host)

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
        return [self._occupants[name] for name in self._picks.get(host, ())]

    def occupant(self, name: str) -> Resource | None:
        return self._occupants.get(name)

    def occupants(self) -> Iterable[Resource]:
        return self._occupants.values()

    def picks_of(self, resource: Resource, host: int) -> list[Pick]:
        return self._picks[host][resource.name]

    def empty_room(self, host: int) -> Room:
        room = Room(host, self._layout.sizes[host], self._layout.mixes_projects)
        room.drained = self.drained.get(host, 0)
        return room

    def _tell_views(self) -> None:
        if self._stale:
            for stale in (*(view.stale for view in self._views.values()), self._stale_readiness):
                stale |= self._stale
            self._stale.clear()

    def _without(self, key: Asker | str, is_left_out: Callable[[Resource], bool]) -> tuple[Capacity, HostSet]:
        self._tell_views()
        if key not in self._views:
            self._views[key] = _CapacityWithout(self._layout, is_left_out)
            self._views[key].stale.update(self._picks, self.drained)
        return self._views[key].refreshed(self)

    def without_preemptible(self, asker: Asker) -> tuple[Capacity, HostSet]:
        """The capacity if all that can make way were gone, host states aside, and the hosts where something can."""
        is_left_out = partial(self.preemptible.can_make_way, asker=asker)
        if asker.turns is not None and asker not in self._views:
            self._adapt_a_view(asker, asker.turns, is_left_out)
        return self._without(asker, is_left_out)

    def _adapt_a_view(self, asker: Asker, turns: frozenset[object], is_left_out: Callable[[Resource], bool]) -> None:
        """Whose turn can be taken differs by share and changes with time, so the nearest of a few views is reused."""
        differences = {
            key: key.turns ^ turns
            for key in self._views
            if isinstance(key, Asker) and key.turns is not None and key.is_spot == asker.is_spot
        }
        if len(differences) >= _VIEWS_FOR_TURNS:
            nearest = min(differences, key=lambda key: len(differences[key]))
            view = self._views[asker] = self._views.pop(nearest)
            view.is_left_out = is_left_out
            for name in self.preemptible.members_of(differences[nearest]):
                view.stale.update(self._layout.numbers[part.host] for part in self._occupants[name].placement)

    def without_spot(self) -> Capacity:
        return self._without("spot", lambda occupant: occupant.tier is Tier.SPOT)[0]

    def without_claims(self) -> Capacity:
        """The capacity if no chip were claimed, host states aside."""
        return self._without("claims", lambda occupant: occupant.claim is not None)[0]

    def cheapest_to_preempt(self, asker: Asker, now: Millis) -> Iterator[Resource]:
        return self.preemptible.cheapest(asker, self._occupants, now)

    def _ends(self, host: int) -> list[tuple[Millis, Resource]]:
        """When a hold's owner is known to be able to have each occupant's chips, if it cannot yet."""
        ends = ((self._in_the_way_until(occupant), occupant) for occupant in self.on(host))
        return [(end, occupant) for end, occupant in ends if end]

    def _in_the_way_until(self, occupant: Resource) -> Millis:
        end, safe = known_end(occupant, self._pool), safe_for(occupant, self._pool)
        end = NEVER if end is None else max(1, end)
        if safe is None or occupant.tier is not Tier.SPOT:  # whether a turn can be taken depends on the shares by then
            return end
        if self.preemptible.can_make_way(occupant, Asker(is_spot=False)):
            return 0
        start = 0 if occupant.state is State.ACTIVE else driver_times(self._pool.driver)[0]
        return min(end, (occupant.claim.start if occupant.claim else occupant.since) + start + safe)

    def emptied_at(self, host: int) -> Millis:
        """When all of its spot work is known to be gone, with no preemption."""
        ends = (known_end(each, self._pool) for each in self.on(host) if each.tier is Tier.SPOT)
        return max((NEVER if end is None else end for end in ends), default=0)

    def room_at(self, host: int, needs: Sequence[Need] | None) -> Millis:
        """When the host is known to have room for them. With None, when it is known to be empty."""
        if needs is None:
            return NEVER if self.drained.get(host) else max([end for end, _ in self._ends(host)], default=0)
        room = self.empty_room(host)
        if not room.takes(needs):
            return NEVER
        for end, occupant in sorted(self._ends(host), key=lambda entry: -entry[0]):
            for pick in self.picks_of(occupant, host):
                room.add(pick)
            if not room.takes(needs):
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
        self.is_left_out = is_left_out
        self._affected: HostSet = 0

    @cached_property
    def _capacity(self) -> Capacity:
        return Capacity(self._layout)

    def refreshed(self, occupancy: Occupancy) -> tuple[Capacity, HostSet]:
        for host in self.stale:
            room, bit = occupancy.empty_room(host), 1 << host
            self._affected &= ~bit
            for occupant in occupancy.on(host):
                if self.is_left_out(occupant):
                    self._affected |= bit
                else:
                    for pick in occupancy.picks_of(occupant, host):
                        room.add(pick, is_claim=occupant.claim is not None)
            self._capacity.set_room(room)
        self.stale.clear()
        return self._capacity, self._affected
