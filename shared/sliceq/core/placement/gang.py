"""Places a request whose constraint counts its own members: one host at a time, going back when stuck.

Nodes go largest first. Each member tries the places that plain packing would prefer, one host for each
kind in each rack. The search gives up after a number of steps beyond one for each member.
"""

from collections.abc import Iterator
from itertools import accumulate, chain, islice
from typing import NamedTuple

from sliceq.core.index.capacity import Capacity
from sliceq.core.index.layout import HostSet, numbers_in, union
from sliceq.core.index.needs import Need, Pick
from sliceq.core.placement.constraint_filter import ConstraintFilter
from sliceq.core.placement.packing import least_wasteful
from sliceq.core.placement.result import Found, GaveUp, NoRoom, Packing, Result
from sliceq.model.constraint import Scope


class _Part(NamedTuple):
    """A member that is still to be given its host."""

    node: int
    need: Need
    kind: int
    """The first node with the same need."""
    chips: int
    """Whole ones."""
    rank: int
    hosts: int
    """How many its node has."""

    def fingerprint(self, host: int) -> int:
        """Summed, these name a partial placement whatever order it was made in."""
        return hash((host, self.kind, self.node if self.hosts > 1 else -1)) ** 2


class GangSearch:
    def __init__(
        self, capacity: Capacity, needs: tuple[Need, ...], allowed: HostSet, host_filter: ConstraintFilter
    ) -> None:
        whole = capacity.layout.chips_per_host
        self._capacity = capacity
        self._allowed = allowed
        self._filter = host_filter
        self._nodes = len(needs)
        self._goes_by_chips = capacity.goes_by_chips(needs)
        self._members = [
            _Part(node, need, kind, min(int(need.chips), whole), rank, hosts)
            for node, need in enumerate(needs)
            for kind, hosts in [(needs.index(need), max(1, int(need.chips) // whole))]
            for rank in range(hosts)
        ]
        self._chips_left = list(accumulate(member.chips for member in reversed(self._members)))[::-1]
        self._whole_hosts = sum(member.chips == whole for member in self._members)
        self._one_rack = host_filter.confines_to_one_rack()
        self._chosen: list[Pick] = []
        self._fingerprint = 0

    def run(self, spare_steps: int) -> Result:
        ceilings = self._filter.ceilings()
        if not self._allowed & self._filter.passing() or not all(self._has_groups_enough(*each) for each in ceilings):
            return NoRoom()
        dead_ends: set[int] = set()
        options, steps_left = [self._options()], len(self._members) + spare_steps
        while options and steps_left and len(self._chosen) < len(self._members):
            host = next(options[-1], None)
            if host is None:
                options.pop()
                dead_ends.add(self._fingerprint)
                self._take_back()
            elif self._fingerprint + self._members[len(self._chosen)].fingerprint(host) not in dead_ends:
                steps_left -= 1
                self._take(host)
                options.append(self._options())
        wasted = len(self._members) + spare_steps - steps_left
        packing: Packing = [[] for _ in range(self._nodes)]
        found = len(self._chosen) == len(self._members)
        for member, pick in zip(self._members, self._chosen, strict=False):
            packing[member.node].append(pick)
        while self._chosen:
            self._take_back()
        if found:
            return Found([sorted(picks, key=lambda pick: pick.host) for picks in packing], wasted - len(self._members))
        return GaveUp(wasted) if options or self._order_matters() else NoRoom(wasted)

    def _order_matters(self) -> bool:
        """Under an OR, a placement may be valid only in an order of unlike members, and one order was tried."""
        first, last = self._members[0], self._members[-1]
        are_alike = self._nodes == 1 or (first.kind == last.kind and first.hosts == 1)
        return not (self._filter.only_narrows or are_alike)

    def _has_groups_enough(self, scope: Scope, most: int) -> bool:
        """A count that spares the search from proving, place by place, that a request cannot be spread so thin."""
        capacity, smallest, missing = self._capacity, self._members[-1].chips, len(self._members)
        passing = self._allowed & self._filter.passing()
        hosts = union(capacity.fitting(need, passing) for need in {member.need for member in self._members})

        def room_in(free_chips: int) -> int:
            return min(most, free_chips // smallest) if smallest else most

        if scope is Scope.NODE:
            return sum(count * room_in(free) for free, count in enumerate(capacity.counts_on(hosts))) >= missing
        while hosts and missing > 0:
            group = hosts & capacity.layout.around(next(numbers_in(hosts)), scope)
            missing -= room_in(capacity.free_on(group))
            hosts ^= group
        return missing <= 0

    def _take(self, host: int) -> None:
        member = self._members[len(self._chosen)]
        self._chosen.append(self._capacity.pick(host, member.need))
        self._capacity.take(self._chosen[-1:])
        self._filter.place(host, 1)
        self._fingerprint += member.fingerprint(host)

    def _take_back(self) -> None:
        if self._chosen:
            pick = self._chosen.pop()
            host = pick.host
            self._capacity.give_back([pick])
            self._filter.place(host, -1)
            self._fingerprint -= self._members[len(self._chosen)].fingerprint(host)

    def _options(self) -> Iterator[int]:
        """Hosts for the next member, best first."""
        capacity, placed = self._capacity, len(self._chosen)
        member, passing = self._members[placed], self._allowed & self._filter.passing()
        if placed and self._filter.only_narrows and self._capacity.free_on(passing) < self._chips_left[placed]:
            return
        passing = capacity.fitting(member.need, passing)
        idle = passing & (capacity.idle if member.hosts > 1 else capacity.unused)
        if not member.need.is_plain:
            yield from islice(least_wasteful(capacity, member.need, passing ^ idle), 1)
        for fitting in capacity.with_free[member.chips :]:
            yield from self._one_of_each_kind(fitting & passing & ~idle)
        if idle:
            for rack in self._racks(member, idle):
                yield from self._one_of_each_kind(idle & capacity.layout.rack(rack))

    def _one_of_each_kind(self, hosts: HostSet) -> Iterator[int]:
        while hosts:
            host = next(numbers_in(hosts))
            yield host
            alike = hosts & self._filter.alike(host)
            hosts ^= alike if self._goes_by_chips else self._with_room_like(host, alike)

    def _with_room_like(self, host: int, hosts: HostSet) -> HostSet:
        capacity = self._capacity
        if capacity.unused >> host & 1:
            return hosts & capacity.unused & capacity.layout.of_size[capacity.layout.sizes[host]]
        return 1 << host

    def _racks(self, member: _Part, idle: HostSet) -> Iterator[int]:
        """The rack last used; those with room for all that is left, tightest first; then the roomiest."""
        capacity, layout = self._capacity, self._capacity.layout
        last = self._chosen[-1].host if self._chosen else None
        if last is not None:
            yield layout.rack_of[last]
        wanted = max(1, self._whole_hosts - len(self._chosen))
        roomy = (rack for block in self._blocks(member, idle) for rack in capacity.racks[block].tightest(wanted))
        rest = (rack for block in self._blocks(member, idle) for rack in capacity.racks[block].roomiest(wanted))
        for rack in roomy if self._one_rack else chain(roomy, rest):
            if last is None or rack != layout.rack_of[last]:
                yield rack

    def _blocks(self, member: _Part, idle: HostSet) -> Iterator[int]:
        layout = self._capacity.layout
        if member.rank:
            yield layout.block_of[self._chosen[-1].host]
            return
        for block in self._capacity.blocks.tightest(member.hosts):
            hosts = layout.block(block)
            if hosts & idle and (hosts & self._capacity.idle & self._allowed).bit_count() >= member.hosts:
                yield block
