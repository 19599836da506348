"""What is free in a pool, indexed so that finding room does not scan the fleet."""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from sliceq.core.index.amounts import Amounts
from sliceq.core.index.layout import HostSet, Layout, numbers_in, union, with_host
from sliceq.core.index.needs import Need, Pick
from sliceq.core.index.room import Room

_MORE_THAN_ANY = 1 << 62
_FEW_HOSTS = 3
"""Looking at so many one by one is quicker than asking the indexes."""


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
    """A chip is free if its host is UP and it is not allocated, claimed or drained."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.all_chips = (1 << layout.chips_per_host) - 1
        self.rooms = [Room(host, size, layout.mixes_projects) for host, size in enumerate(layout.sizes)]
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
        self._in_use: HostSet = 0
        """Those of which some cores or memory are taken."""
        self._short = union(hosts for size, hosts in layout.of_size.items() if 0 < size.cores < size.chips)
        """Those whose free chips may not find their share of cores or memory."""
        self._with_details: HostSet = 0
        self._spare = Amounts(len(layout.names)), Amounts(len(layout.names))
        """Cores and memory. They are brought up to date only when they are asked for."""
        self._stale = set(range(len(layout.names)))
        self.changed: HostSet = 0
        """Since `Grades` last looked."""
        self.too_small_for: dict[object, tuple[object, HostSet]] = {}
        """What `Grades` has found."""

    @property
    def idle(self) -> HostSet:
        return self.with_free[-1]

    @property
    def unused(self) -> HostSet:
        """Idle, and with no work that has only cores."""
        return self.idle & ~self._in_use if self._in_use else self.idle

    def goes_by_chips(self, needs: Iterable[Need]) -> bool:
        """Whether any hosts with as many free chips are as good as each other, for these nodes."""
        return not self._short and all(need.is_plain for need in needs)

    def fitting(self, need: Need, hosts: HostSet) -> HostSet:
        """Those of the hosts that have room for one host of that node."""
        if need.chips >= 1:
            hosts &= self.with_room(int(need.chips))
            if not hosts or (need.is_plain and not hosts & self._short):
                return hosts
        else:
            hosts &= self.with_room(1) | self.up & self._with_details if need.is_part else self.up
        if hosts.bit_count() <= _FEW_HOSTS:
            return self._asking_each(need, hosts)
        with_details = hosts & self._with_details if need.is_part or need.core_caps else 0
        return self._asking_each(need, with_details) | self._with_cores_and_memory(need, hosts ^ with_details)

    def _asking_each(self, need: Need, hosts: HostSet) -> HostSet:
        for host in numbers_in(hosts):
            if self.rooms[host].pick(need) is None:
                hosts ^= 1 << host
        return hosts

    def _with_cores_and_memory(self, need: Need, hosts: HostSet) -> HostSet:
        spare_cores, spare_memory = self._spare
        for host in self._stale:
            spare_cores.set(host, self.rooms[host].spare_cores)
            spare_memory.set(host, self.rooms[host].spare_memory)
        self._stale.clear()
        found = 0
        for size, of_size in self.layout.of_size.items():
            if some := hosts & of_size:
                cores, memory = need.cores_and_memory_on(size)
                if all(cores <= most for _, most in need.core_caps):
                    found |= spare_memory.at_least(memory, spare_cores.at_least(cores, some))
        return found

    def sharing(self, need: Need, hosts: HostSet) -> list[int]:
        """Those of the hosts on which this part could join others on a chip."""
        return [host for host in numbers_in(hosts & self._with_details) if self.rooms[host].chip_to_share(need)]

    def pick(self, host: int, need: Need) -> Pick:
        """On a host that is known to have room."""
        pick = self.rooms[host].pick(need)
        assert pick is not None
        return pick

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

    def take(self, picks: Iterable[Pick]) -> None:
        hosts = []
        for pick in picks:
            room = self.rooms[pick.host]
            if room.allocated & pick.chips or (room.details and not room.has_left(pick)):
                raise AssertionError(f"a chip of {self.layout.names[pick.host]} would have two holders")
            room.add(pick)
            hosts.append(pick.host)
        self._reindex(hosts)

    def give_back(self, picks: Iterable[Pick]) -> None:
        hosts = []
        for pick in picks:
            self.rooms[pick.host].remove(pick)
            hosts.append(pick.host)
        self._reindex(hosts)

    def set_claimed(self, picks: list[Pick], are_claimed: bool) -> None:
        for pick in picks:
            room = self.rooms[pick.host]
            (room.add if are_claimed else room.remove)(pick, is_claim=True)
        self._reindex([pick.host for pick in picks])

    def set_room(self, room: Room) -> None:
        self.rooms[room.host] = room
        self._reindex([room.host])

    def set_drained(self, host: int, chips: int) -> None:
        self.rooms[host].drained = chips & self.all_chips
        self.with_drained = with_host(self.with_drained, host, bool(self.rooms[host].drained))
        self._reindex([host])

    def follow_size(self, host: int) -> None:
        """While nothing is on the host."""
        self.rooms[host].size = self.layout.sizes[host]
        self._reindex([host])

    @contextmanager
    def taking(self, picks: list[Pick]) -> Iterator[None]:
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
            old, room = self.free[host], self.rooms[host]
            new = 0 if host in self._out_of_service else room.free_chips.bit_count()
            if layout.counts_more_than_chips:
                self._reindex_beside_chips(room)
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

    def _reindex_beside_chips(self, room: Room) -> None:
        host, size, free = room.host, room.size, room.free_chips.bit_count()
        is_short = room.spare_cores * size.chips < free * size.cores or (
            room.spare_memory * size.chips < free * size.memory_mib
        )
        self._short = with_host(self._short, host, is_short or 0 < size.cores < size.chips)
        self._in_use = with_host(self._in_use, host, bool(room.cores or room.memory_mib))
        if room.details or self._with_details:
            self._with_details = with_host(self._with_details, host, bool(room.details))
        self._stale.add(host)
        self.changed |= 1 << host
