"""A pool's hosts by number, so that a set of hosts is one integer with a bit for each."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import groupby

from sliceq.model.constraint import NAME_ATTRIBUTES, Scope
from sliceq.model.fleet import Pool, Queue
from sliceq.model.sizes import HostSize

HostSet = int

_DEFAULT_PREFIX = "rm.yarn.io/"
"""In YARN, what an attribute's name means if it has no prefix."""
_HOST_LISTS_KEPT = 1024


def numbers_in(hosts: HostSet) -> Iterator[int]:
    """The numbers in a set, lowest first."""
    while hosts:
        lowest = hosts & -hosts
        yield lowest.bit_length() - 1
        hosts ^= lowest


def host_set(numbers: Iterable[int]) -> HostSet:
    hosts = 0
    for number in numbers:
        hosts |= 1 << number
    return hosts


def with_host(hosts: HostSet, host: int, is_in: bool) -> HostSet:
    return hosts | 1 << host if is_in else hosts & ~(1 << host)


def union(sets: Iterable[HostSet]) -> HostSet:
    hosts = 0
    for each in sets:
        hosts |= each
    return hosts


@lru_cache(maxsize=4096)  # a few patterns make up nearly all placements
def chip_numbers(chips: int) -> tuple[int, ...]:
    return tuple(numbers_in(chips))


@lru_cache(maxsize=4096)
def chip_bits(numbers: tuple[int, ...]) -> int:
    return sum(1 << number for number in numbers)


def _span(first: int, count: int) -> HostSet:
    return ((1 << count) - 1) << first


def largest_of(chips: int, sizes: Iterable[HostSize]) -> HostSize:
    """The most cores that any of them has, and the most memory."""
    largest = HostSize(chips)
    for size in sizes:
        largest = size._replace(
            cores=max(size.cores, largest.cores), memory_mib=max(size.memory_mib, largest.memory_mib)
        )
    return largest


class Layout:
    """Hosts are numbered block by block and rack by rack, otherwise in the order of the fleet file."""

    def __init__(self, pool: Pool, queues: Mapping[str, Queue], size_of: Callable[[str], HostSize]) -> None:
        self.chips_per_host = pool.chips_per_host
        self.mixes_projects = pool.share_chips_between_projects
        self.names: list[str] = []
        self.rack_of: list[int] = []
        self.block_of: list[int] = []
        self.rack_names: list[str] = []
        self.block_names: list[str | None] = []
        self._rack_spans: list[tuple[int, int]] = []
        self._block_spans: list[tuple[int, int]] = []
        self._attributes: dict[tuple[str, str], HostSet] = {}

        racks_by_block: dict[str | None, list[str]] = {}
        for name, rack in pool.racks.items():
            racks_by_block.setdefault(rack.block, []).append(name)
        for block, racks in racks_by_block.items():
            first = len(self.names)
            for name in racks:
                hosts = pool.racks[name].hosts
                self._rack_spans.append((len(self.names), len(hosts)))
                for key, value in pool.racks[name].attributes.items():
                    pair = key.removeprefix(_DEFAULT_PREFIX), value
                    self._attributes[pair] = self._attributes.get(pair, 0) | _span(*self._rack_spans[-1])
                self.names += hosts
                self.rack_of += [len(self.rack_names)] * len(hosts)
                self.block_of += [len(self.block_names)] * len(hosts)
                self.rack_names.append(name)
            self._block_spans.append((first, len(self.names) - first))
            self.block_names.append(block)
        self.longest_name = max(map(len, self.names), default=0)

        self.numbers = {name: number for number, name in enumerate(self.names)}
        self.everything = _span(0, len(self.names))
        self.queues = {
            name: self.everything if queue.hosts is None else self.set_of(queue.hosts) for name, queue in queues.items()
        }
        self._listed = lru_cache(_HOST_LISTS_KEPT)(self.set_of)

        self.sizes = list(map(size_of, self.names))
        self.of_size: dict[HostSize, HostSet] = {}
        for size, run in groupby(range(len(self.sizes)), self.sizes.__getitem__):
            numbers = list(run)
            self.of_size[size] = self.of_size.get(size, 0) | _span(numbers[0], len(numbers))
        self.largest = largest_of(self.chips_per_host, self.of_size)
        self.counts_more_than_chips = bool(self.largest.cores or self.largest.memory_mib or pool.parts_per_chip > 1)

    def set_size(self, host: int, size: HostSize) -> None:
        """One that leaves `largest` as it is."""
        old, self.sizes[host] = self.sizes[host], size
        self.of_size[size] = self.of_size.get(size, 0) | 1 << host
        self.of_size[old] ^= 1 << host
        if not self.of_size[old]:
            del self.of_size[old]

    def largest_with(self, host: int, size: HostSize) -> HostSize:
        """If the host were of that size."""
        others = [each for each, hosts in self.of_size.items() if hosts != 1 << host]
        return largest_of(self.chips_per_host, [size, *others])

    def of_queue(self, queue: str | None) -> HostSet:
        return self.everything if queue is None else self.queues.get(queue, 0)

    def within(self, queue: str | None, only: tuple[str, ...], excluded: tuple[str, ...]) -> HostSet:
        """The hosts of that queue, less those that a request's own host lists rule out."""
        hosts = self.of_queue(queue)
        if only:
            hosts &= self._listed(only)
        return hosts & ~self._listed(excluded) if excluded else hosts

    def rack(self, rack: int) -> HostSet:
        return _span(*self._rack_spans[rack])

    def block(self, block: int) -> HostSet:
        return _span(*self._block_spans[block])

    def in_rack(self, hosts: HostSet, rack: int) -> tuple[int, int]:
        """Its first host's number, and those of `hosts` counted from there: few bits are quicker to work on."""
        first, count = self._rack_spans[rack]
        return first, hosts >> first & (1 << count) - 1

    def count_in_block(self, hosts: HostSet, block: int) -> int:
        first, count = self._block_spans[block]
        return (hosts >> first & (1 << count) - 1).bit_count()

    def set_of(self, names: Iterable[str]) -> HostSet:
        """Names from outside the pool are left out."""
        return host_set(self.numbers[name] for name in names if name in self.numbers)

    def around(self, host: int, scope: Scope) -> HostSet:
        if scope is Scope.NODE:
            return 1 << host
        return self.rack(self.rack_of[host]) if scope is Scope.RACK else self.block(self.block_of[host])

    def with_attribute(self, name: str, value: str) -> HostSet:
        name = name.removeprefix(_DEFAULT_PREFIX)
        hosts = self._attributes.get((name, value), 0)
        return hosts | self.set_of([value]) if name in NAME_ATTRIBUTES else hosts
