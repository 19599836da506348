"""Requests that differ only in the cores and memory that they name wait in one line. These indexes find, among
thousands of them, the few that fit into what is left of a host.
"""

from bisect import bisect_right
from collections.abc import Iterator
from typing import Generic, NamedTuple, TypeVar

from msgspec.structs import replace
from sortedcontainers import SortedList

from sliceq.core.index.capacity import Capacity
from sliceq.core.index.layout import HostSet, numbers_in
from sliceq.core.index.needs import Need
from sliceq.core.index.room import Room
from sliceq.model.sizes import ALL, UNNAMED, Resources

T = TypeVar("T")

Grade = tuple[int, int]
"""The cores and the memory that a request names for each host; 0 for what it leaves open."""

_UNLIMITED = 1 << 62
_MOST_ROOMS = 8
"""With more hosts to choose from, a request's own search is the quicker test."""
_SIZES_REMEMBERED = 1024


def grade_of(named: Resources | None) -> Grade:
    return (max(0, named.cores or 0), max(0, named.memory_mib or 0)) if named else (0, 0)


def least_like(named: Resources) -> Resources:
    """It names the same things, but as little as can be of each."""
    cores, memory = (amount if amount in (None, ALL) else 1 for amount in (named.cores, named.memory_mib))
    return Resources(cores, memory)


def is_graded(needs: tuple[Need, ...]) -> bool:
    named = needs[0].named
    return named != UNNAMED and any(grade_of(named)) and all(need.named == named for need in needs)


class Sieve(NamedTuple):
    """Which of a line's requests are worth judging."""

    rooms: tuple[Grade, ...] | None = None
    """The most that each host with any room would take, if that is known."""
    misses: tuple[Grade, ...] = ()
    """Those that have been judged, and wait. One that needs as much of both would too."""

    def most_memory(self, cores: int) -> int:
        """For a request with so many cores. It is negative if none would do."""
        most = _UNLIMITED
        if self.rooms is not None:
            most = max([memory for spare, memory in self.rooms if spare >= cores], default=-1)
        return min([most, *(memory - 1 for fewer, memory in self.misses if fewer <= cores)])


class Grades(Generic[T]):
    """Of all the waiting requests of one size."""

    def __init__(self) -> None:
        self._by_cores: dict[int, SortedList[tuple[int, T]]] = {}
        self._least: list[Grade] | None = None
        """Those that no other is below in both cores and memory, by cores. None until it is needed."""
        self._epoch = object()
        """What is known to be too small holds until a request comes that needs less."""

    def add(self, grade: Grade, request: T) -> None:
        cores, memory = grade
        if not self.has_any_within(grade):
            self._least, self._epoch = None, object()
        if cores not in self._by_cores:
            self._by_cores[cores] = SortedList()
        self._by_cores[cores].add((memory, request))

    def remove(self, grade: Grade, request: T) -> None:
        cores, memory = grade
        self._by_cores[cores].remove((memory, request))
        if not self._by_cores[cores]:
            del self._by_cores[cores]
        if self._least and grade in self._least:
            self._least = None

    def has_any_within(self, most: Grade) -> bool:
        if self._least is None:
            self._least = []
            for cores in sorted(self._by_cores):
                if (memory := self._by_cores[cores][0][0]) < (self._least[-1][1] if self._least else _UNLIMITED):
                    self._least.append((cores, memory))
        index = bisect_right(self._least, (most[0], _UNLIMITED))
        return index > 0 and self._least[index - 1][1] <= most[1]

    def passing(self, sieve: Sieve) -> Iterator[T]:
        for cores in sorted(self._by_cores):
            if (most := sieve.most_memory(cores)) < 0:
                return
            for memory, request in self._by_cores[cores]:
                if memory > most:
                    break
                yield request

    def with_room_for_any(self, capacity: Capacity, need: Need, hosts: HostSet) -> HostSet:
        """Those of the hosts on which some request may fit. It stops leaving hosts out once it has found enough."""
        known = _still_too_small(capacity)
        epoch, too_small = known.get(self, (None, 0))
        too_small = too_small if epoch is self._epoch else 0
        hosts &= capacity.with_room(int(need.chips)) & ~too_small
        found = 0
        for host in numbers_in(hosts):
            if (most := _most_in(capacity.rooms[host], need)) is None or not self.has_any_within(most):
                too_small |= 1 << host
            elif (found := found + 1) > _MOST_ROOMS:
                break
        known[self] = self._epoch, too_small
        return hosts & ~too_small


def rooms_on(capacity: Capacity, need: Need, hosts: HostSet) -> tuple[Grade, ...] | None:
    if hosts.bit_count() > _MOST_ROOMS:
        return None
    return tuple(most for host in numbers_in(hosts) if (most := _most_in(capacity.rooms[host], need)))


def _still_too_small(capacity: Capacity) -> dict[object, tuple[object, HostSet]]:
    known = capacity.too_small_for
    if len(known) > _SIZES_REMEMBERED:
        known.clear()
    if capacity.changed:
        unchanged, capacity.changed = ~capacity.changed, 0
        for grades, (epoch, hosts) in known.items():
            known[grades] = epoch, hosts & unchanged
    return known


def _most_in(room: Room, least: Need) -> Grade | None:
    """The most that a request like this one could name, and still fit."""
    if room.pick(least) is None:
        return None
    size, (names_cores, names_memory) = room.size, grade_of(least.named)
    memory = room.spare_memory if size.memory_mib else _UNLIMITED
    if not (names_cores and size.cores) or size.chips_are_cores:
        return _UNLIMITED, memory
    if names_memory:
        return room.cores_for(least), memory

    def memory_with(cores: int) -> int:
        return replace(least, named=replace(least.named, cores=cores)).cores_and_memory_on(size)[1]

    return bisect_right(range(1, room.cores_for(least) + 1), memory, key=memory_with), memory
