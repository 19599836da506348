"""The free chips of a pool, indexed so that finding room does not scan the fleet."""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from sliceq.core.index.layout import HostSet, Layout, with_host

HostChips = tuple[int, int]
"""A host's number, and some of its chips as a bit for each."""

_MORE_THAN_ANY = 1 << 62


class IdleRanking:
    """Racks or blocks, by how many idle hosts each has. An iterator survives changes that are undone."""

    def __init__(self, counts: dict[int, int]) -> None:
        self.counts = counts
        self._order = sorted((count, group) for group, count in counts.items())

    def change(self, group: int, by: int) -> None:
        del self._order[bisect_left(self._order, (self.counts[group], group))]
        self.counts[group] += by
        insort(self._order, (self.counts[group], group))

    def tightest(self, at_least: int) -> Iterator[int]:
        """Fewest idle hosts first."""
        for position in range(bisect_left(self._order, (at_least, -1)), len(self.counts)):
            yield self._order[position][1]

    def roomiest(self, below: int = _MORE_THAN_ANY) -> Iterator[int]:
        """Most idle hosts first, leaving out those with none."""
        for position in reversed(range(bisect_left(self._order, (1, -1)), bisect_left(self._order, (below, -1)))):
            yield self._order[position][1]


class Capacity:
    """A chip is free if its host is UP and it is not allocated, claimed or drained. It may be all three."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.all_chips = (1 << layout.chips_per_host) - 1
        self.allocated = [0] * len(layout.names)
        self.claimed = [0] * len(layout.names)
        self.drained = [0] * len(layout.names)
        self.with_drained: HostSet = 0
        self.free = [layout.chips_per_host] * len(layout.names)
        self.free_chips = sum(self.free)
        self.up = layout.everything
        self.with_free: list[HostSet] = [0] * layout.chips_per_host + [layout.everything]
        """The hosts with exactly that many chips free."""
        self.blocks = IdleRanking(dict(Counter(layout.block_of)))
        racks: dict[int, dict[int, int]] = {}
        for (block, rack), hosts in Counter(zip(layout.block_of, layout.rack_of, strict=True)).items():
            racks.setdefault(block, {})[rack] = hosts
        self.racks = {block: IdleRanking(counts) for block, counts in racks.items()}
        self._out_of_service: set[int] = set()

    @property
    def idle(self) -> HostSet:
        return self.with_free[-1]

    def with_room(self, chips: int) -> HostSet:
        """The hosts with at least that many chips free; for more than a host has, the idle ones."""
        hosts = self.idle
        for fitting in self.with_free[chips:-1]:
            hosts |= fitting
        return hosts

    def counts_on(self, hosts: HostSet) -> list[int]:
        """How many of these hosts have each number of free chips."""
        return [(fitting & hosts).bit_count() for fitting in self.with_free]

    def free_on(self, hosts: HostSet) -> int:
        return sum(free * (fitting & hosts).bit_count() for free, fitting in enumerate(self.with_free))

    def lowest_free(self, host: int, count: int) -> int:
        """That many of the host's free chips."""
        taken = self.allocated[host] | self.claimed[host] | self.drained[host]
        if not taken:
            return (1 << count) - 1
        rest = free = self.all_chips & ~taken
        for _ in range(count):
            rest &= rest - 1
        return free ^ rest

    def take(self, picks: Iterable[HostChips]) -> None:
        hosts = []
        for host, chips in picks:
            if self.allocated[host] & chips:
                raise AssertionError(f"a chip of {self.layout.names[host]} would have two holders")
            self.allocated[host] |= chips
            hosts.append(host)
        self._reindex(hosts)

    def give_back(self, picks: Iterable[HostChips]) -> None:
        hosts = []
        for host, chips in picks:
            self.allocated[host] &= ~chips
            hosts.append(host)
        self._reindex(hosts)

    def set_allocated(self, host: int, chips: int) -> None:
        self.allocated[host] = chips
        self._reindex([host])

    def set_drained(self, host: int, chips: int) -> None:
        self.drained[host] = chips & self.all_chips
        self.with_drained = with_host(self.with_drained, host, bool(self.drained[host]))
        self._reindex([host])

    def toggle_claimed(self, picks: list[HostChips]) -> None:
        for host, chips in picks:
            self.claimed[host] ^= chips
        self._reindex([host for host, _ in picks])

    @contextmanager
    def taking(self, picks: list[HostChips]) -> Iterator[None]:
        """A trial, undone on leaving."""
        self.take(picks)
        try:
            yield
        finally:
            self.give_back(picks)

    def set_up(self, host: int, up: bool) -> None:
        if up:
            self._out_of_service.discard(host)
            self.up |= 1 << host
        else:
            self._out_of_service.add(host)
            self.up &= ~(1 << host)
        self._reindex([host])

    def _reindex(self, hosts: list[int]) -> None:
        layout, whole = self.layout, self.layout.chips_per_host
        idle_changes: dict[tuple[int, int], int] = {}
        for host in hosts:
            old, taken = self.free[host], self.allocated[host] | self.claimed[host] | self.drained[host]
            new = 0 if host in self._out_of_service else whole - taken.bit_count()
            if new == old:
                continue
            self.free[host] = new
            self.free_chips += new - old
            bit = 1 << host
            self.with_free[old] ^= bit
            self.with_free[new] ^= bit
            if whole in (old, new):
                place = layout.block_of[host], layout.rack_of[host]
                idle_changes[place] = idle_changes.get(place, 0) + (1 if new == whole else -1)
        for (block, rack), change in idle_changes.items():
            self.blocks.change(block, change)
            self.racks[block].change(rack, change)
