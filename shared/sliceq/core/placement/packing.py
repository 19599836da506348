"""Finds room for all of a request's nodes, or for none.

Nodes go largest first, each to the tightest place that takes it, which keeps whole hosts, racks and
blocks free. One that names cores or memory goes where it leaves the fewest chips without them.
When a later node finds no room, earlier ones try their next places.
"""

from collections.abc import Iterator, Sequence
from itertools import chain, islice

from sliceq.core.index.capacity import Capacity
from sliceq.core.index.layout import HostSet, numbers_in
from sliceq.core.index.needs import Need, Pick
from sliceq.core.index.room import Room
from sliceq.core.placement.bounds import Bounds
from sliceq.core.placement.result import Found, GaveUp, NoRoom, Packing, Result

RETRIES = 2000
"""How often one search may go back on a choice. Nodes of one size never need to."""
_COMPARED = 16
"""Of the fullest hosts that take a node, so many are compared for the chips that it would strand."""


def pack(capacity: Capacity, needs: Sequence[Need], allowed: HostSet) -> Result:
    """Room on the allowed hosts for these nodes, which come largest first. It takes nothing."""
    if len(needs) == 1:
        picks = next(_places_for(capacity, needs[0], allowed), None)
        return Found([picks]) if picks else NoRoom()
    if sum(int(need.chips) for need in needs) > capacity.free_chips:
        return NoRoom()
    return _Packer(capacity, needs, allowed).run()


class _Packer:
    def __init__(self, capacity: Capacity, needs: Sequence[Need], allowed: HostSet) -> None:
        self._capacity = capacity
        self._needs = needs
        self._allowed = allowed
        self._bounds = Bounds([int(need.chips) for need in needs], capacity.layout.chips_per_host)
        self._goes_by_chips = capacity.goes_by_chips(needs)
        self._dead_ends: set[tuple[int, ...]] = set()
        self._retries = 0

    def run(self) -> Result:
        if packing := self._place(0):
            return Found(packing, self._retries)
        return GaveUp(self._retries) if self._retries >= RETRIES else NoRoom(self._retries)

    def _place(self, index: int) -> Packing | None:
        capacity, need = self._capacity, self._needs[index]
        if need == self._needs[-1]:
            return self._place_alike(index)
        counts = capacity.counts_on(self._allowed)
        if (index, *counts) in self._dead_ends or self._bounds.rule_out(index, counts):
            return None
        if not (self._goes_by_chips or all(capacity.fitting(each, self._allowed) for each in {*self._needs[index:]})):
            return None
        for picks in _places_for(capacity, need, self._allowed, self._goes_by_chips):
            with capacity.taking(picks):
                others = self._place(index + 1)
            if others:
                return [picks, *others]
            self._retries += 1
            if self._retries >= RETRIES:
                return None
        if self._goes_by_chips and need.chips <= capacity.layout.chips_per_host:  # so the counts say it all
            self._dead_ends.add((index, *counts))
        return None

    def _place_alike(self, index: int) -> Packing | None:
        """The last nodes, which are of one size: no choice among them can be wrong."""
        if self._bounds.rule_out(index, self._capacity.counts_on(self._allowed)):
            return None
        packing: Packing = []
        for need in self._needs[index:]:
            if (picks := next(_places_for(self._capacity, need, self._allowed), None)) is None:
                break
            self._capacity.take(picks)
            packing.append(picks)
        for picks in packing:
            self._capacity.give_back(picks)
        return packing if index + len(packing) == len(self._needs) else None


def _places_for(capacity: Capacity, need: Need, allowed: HostSet, goes_by_chips: bool = True) -> Iterator[list[Pick]]:
    """Places for one node, best first, leaving out those that only mirror an earlier one."""
    whole = capacity.layout.chips_per_host
    if not (fitting := capacity.fitting(need, allowed)):
        return
    if need.chips > whole:
        for hosts in _idle_hosts(capacity, int(need.chips) // whole, fitting):
            yield [capacity.pick(host, need) for host in hosts]
    elif need.is_plain and goes_by_chips:
        for free in range(int(need.chips), whole):
            if tightest := capacity.with_free[free] & fitting:
                yield [capacity.pick(next(numbers_in(tightest)), need)]
        in_use = fitting & capacity.idle & ~capacity.unused  # by work with no chips
        for (host,) in islice(_idle_hosts(capacity, 1, in_use or fitting), 1):
            yield [capacity.pick(host, need)]
    else:
        yield from ([capacity.pick(host, need)] for host in least_wasteful(capacity, need, fitting))


def least_wasteful(capacity: Capacity, need: Need, fitting: HostSet) -> Iterator[int]:
    """Hosts that take the node, best first, and one of each kind."""
    if fitting.bit_count() == 1:
        return numbers_in(fitting)
    unused, in_use = fitting & capacity.unused, fitting & ~capacity.unused
    sharing = capacity.sharing(need, in_use) if need.is_part else []
    fullest = (host for hosts in capacity.with_free[int(need.chips) :] for host in numbers_in(hosts & in_use))
    others = _one_of_each_kind(capacity, chain(sharing, fullest))
    sizes = sorted(capacity.layout.of_size.items()) if unused else ()
    fresh = [next(_idle_hosts(capacity, 1, hosts & unused))[0] for _, hosts in sizes if hosts & unused]
    compared = [*islice(others, _COMPARED), *fresh]
    return chain(sorted(compared, key=lambda host: _waste(capacity.rooms[host], need, host in fresh)), others)


def _one_of_each_kind(capacity: Capacity, hosts: Iterator[int]) -> Iterator[int]:
    seen = set()
    for host in hosts:
        room = capacity.rooms[host]
        kind = host if room.details else (room.size, capacity.free[host], room.cores, room.memory_mib)
        if kind not in seen:
            seen.add(kind)
            yield host


def _waste(room: Room, need: Need, is_unused: bool) -> tuple[bool, int, bool, int]:
    """A part joins others on a chip if it can. Leaving chips of no use is worse than starting on another host."""
    after, pick = room.copy(), room.pick(need)
    assert pick is not None
    after.add(pick)
    (useless, short), (useless_before, short_before) = after.stranded(), room.stranded()
    opens_a_chip = need.is_part and after.free_chips != room.free_chips
    return opens_a_chip, useless - useless_before, is_unused, short - short_before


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
