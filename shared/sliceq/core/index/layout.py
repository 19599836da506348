"""A pool's hosts by number, so that a set of hosts is one integer with a bit for each."""

from collections.abc import Iterable, Iterator
from functools import lru_cache

from sliceq.model.constraint import Scope
from sliceq.model.fleet import Pool

HostSet = int

_DEFAULT_PREFIX = "rm.yarn.io/"
"""In YARN, what an attribute's name means if it has no prefix."""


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


class Layout:
    """Hosts are numbered block by block and rack by rack, otherwise in the order of the fleet file."""

    def __init__(self, pool: Pool) -> None:
        self.chips_per_host = pool.chips_per_host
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
        return self._attributes.get((name.removeprefix(_DEFAULT_PREFIX), value), 0)
