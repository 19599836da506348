"""Finds room for all of a request's nodes, or for none.

Nodes go largest first, each to the tightest place that takes it, which keeps whole hosts, racks and
blocks free. When a later node finds no room, earlier ones try their next places.
"""

from collections.abc import Iterator, Sequence
from itertools import islice

from sliceq.core.index.capacity import Capacity, HostChips
from sliceq.core.index.layout import HostSet, numbers_in

RETRIES = 2000
"""How often one search may go back on a choice. Nodes of one size never need to."""

Packing = list[list[HostChips]]
"""The shares of each node."""


def pack(capacity: Capacity, sizes: Sequence[int], allowed: HostSet) -> Packing | None:
    """Room on the allowed hosts for nodes of these sizes, which are in falling order. It takes nothing."""
    if sum(sizes) > capacity.free_chips:
        return None
    return _Search(capacity, allowed).place(list(sizes))


class _Search:
    def __init__(self, capacity: Capacity, allowed: HostSet) -> None:
        self._capacity = capacity
        self._allowed = allowed
        self._retries_left = RETRIES

    def place(self, sizes: list[int]) -> Packing | None:
        size, *rest = sizes
        for shares in _places_for(self._capacity, size, self._allowed):
            if not rest:
                return [shares]
            with self._capacity.taking(shares):
                others = self.place(rest)
            if others is not None:
                return [shares, *others]
            self._retries_left -= 1
            if rest[-1] == size or self._retries_left <= 0:
                break
        return None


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
