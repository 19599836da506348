"""Finds room for all of a request's nodes, or for none.

Nodes go largest first, each to the tightest place that takes it, which keeps whole hosts, racks and
blocks free. When a later node finds no room, earlier ones try their next places.
"""

from collections.abc import Iterator, Sequence
from itertools import islice

from sliceq.core.index.capacity import Capacity, HostChips
from sliceq.core.index.layout import HostSet, numbers_in
from sliceq.core.placement.bounds import Bounds
from sliceq.core.placement.result import Found, GaveUp, NoRoom, Packing, Result

RETRIES = 2000
"""How often one search may go back on a choice. Nodes of one size never need to."""


def pack(capacity: Capacity, sizes: Sequence[int], allowed: HostSet) -> Result:
    """Room on the allowed hosts for nodes of these sizes, which are in falling order. It takes nothing."""
    if sum(sizes) > capacity.free_chips:
        return NoRoom()
    if len(sizes) == 1:
        picks = next(_places_for(capacity, sizes[0], allowed), None)
        return Found([picks]) if picks else NoRoom()
    return _Packer(capacity, sizes, allowed).run()


class _Packer:
    def __init__(self, capacity: Capacity, sizes: Sequence[int], allowed: HostSet) -> None:
        self._capacity = capacity
        self._sizes = sizes
        self._allowed = allowed
        self._bounds = Bounds(sizes, capacity.layout.chips_per_host)
        self._dead_ends: set[tuple[int, ...]] = set()
        self._retries = 0

    def run(self) -> Result:
        if packing := self._place(0):
            return Found(packing, self._retries)
        return GaveUp(self._retries) if self._retries >= RETRIES else NoRoom(self._retries)

    def _place(self, index: int) -> Packing | None:
        size = self._sizes[index]
        if size == self._sizes[-1]:
            return self._place_alike(index)
        counts = self._capacity.counts_on(self._allowed)
        if (index, *counts) in self._dead_ends or self._bounds.rule_out(index, counts):
            return None
        for picks in _places_for(self._capacity, size, self._allowed):
            with self._capacity.taking(picks):
                others = self._place(index + 1)
            if others:
                return [picks, *others]
            self._retries += 1
            if self._retries >= RETRIES:
                return None
        if size <= self._capacity.layout.chips_per_host:  # blocks no longer matter, so the counts say it all
            self._dead_ends.add((index, *counts))
        return None

    def _place_alike(self, index: int) -> Packing | None:
        """The last nodes, which are of one size: no choice among them can be wrong."""
        if self._bounds.rule_out(index, self._capacity.counts_on(self._allowed)):
            return None
        packing: Packing = []
        for size in self._sizes[index:]:
            if (picks := next(_places_for(self._capacity, size, self._allowed), None)) is None:
                break
            self._capacity.take(picks)
            packing.append(picks)
        for picks in packing:
            self._capacity.give_back(picks)
        return packing if index + len(packing) == len(self._sizes) else None


def _places_for(capacity: Capacity, size: int, allowed: HostSet) -> Iterator[list[HostChips]]:
    """Places for one node, best first, leaving out those that only mirror an earlier one."""
    whole = capacity.layout.chips_per_host
    for free in range(size, whole):
        if capacity.with_free[free] and (fitting := capacity.with_free[free] & allowed):
            host = next(numbers_in(fitting))
            yield [(host, capacity.lowest_free(host, size))]
    if size <= whole:
        for (host,) in islice(_idle_hosts(capacity, 1, allowed), 1):
            yield [(host, capacity.lowest_free(host, size))]
    else:
        for hosts in _idle_hosts(capacity, size // whole, allowed):
            yield [(host, capacity.all_chips) for host in hosts]


def _idle_hosts(capacity: Capacity, count: int, allowed: HostSet) -> Iterator[list[int]]:
    """That many idle hosts from one block, for each distinct amount of room that a block has."""
    idle = capacity.idle & allowed
    if not idle:
        return
    tried = set()
    for block in capacity.blocks.tightest(count):
        room = capacity.layout.count_in_block(idle, block)
        if room >= count and room not in tried:
            tried.add(room)
            yield _from_fewest_racks(capacity, block, count, idle)


def _from_fewest_racks(capacity: Capacity, block: int, count: int, idle: HostSet) -> list[int]:
    """The roomiest racks whole, until the rest fits in one rack: the tightest such."""
    racks, layout = capacity.racks[block], capacity.layout
    roomiest = racks.roomiest()
    hosts: list[int] = []
    while True:
        missing = count - len(hosts)
        for rack in racks.tightest(missing):
            first, room = layout.in_rack(idle, rack)
            if room.bit_count() >= missing:
                return sorted(hosts + [first + offset for offset in islice(numbers_in(room), missing)])
        room = idle & layout.rack(next(roomiest))
        hosts += numbers_in(room)
        idle ^= room
