"""Requests that differ only in the cores and memory that they name wait in one line. These indexes find, among
thousands of them, the few that fit into what is left of a host.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice
from typing import Generic, TypeVar

from msgspec.structs import replace
from sortedcontainers import SortedList

from sliceq.core.index.capacity import Capacity
from sliceq.core.index.layout import HostSet, numbers_in
from sliceq.core.index.needs import Need
from sliceq.core.index.room import Room
from sliceq.model.sizes import ALL, NONE, UNNAMED, Resources

T = TypeVar("T")

Grade = tuple[int, int]
"""The cores and the memory that a request names for each host; 0 for what it leaves open."""

_UNLIMITED = 1 << 62
_MOST_ROOMS = 8
"""With more hosts to choose from, a request's own search is the quicker test."""
_FEW = 16
_SIZES_REMEMBERED = 1024


def grade_of(named: Resources | None) -> Grade:
    return (max(0, named.cores or 0), max(0, named.memory_mib or 0)) if named else (0, 0)


def least_like(named: Resources) -> Resources:
    """It names the same things, but as little as can be of each."""
    cores, memory = (amount if amount in (None, ALL, NONE) else 1 for amount in (named.cores, named.memory_mib))
    return Resources(cores, memory)


def is_graded(needs: tuple[Need, ...]) -> bool:
    named = needs[0].named
    return named != UNNAMED and any(grade_of(named)) and all(need.named == named for need in needs)


class Sieve(Generic[T]):
    """Which of a size's requests are worth judging.

    `rooms` is the most that each host with any room would take, if that is known. `misses` have been judged, and
    wait; so would one that needs as much of both.
    """

    def __init__(self, grades: "Grades[T]", rooms: tuple[Grade, ...] | None, misses: tuple[Grade, ...] = ()) -> None:
        self.grades, self.rooms, self.misses = grades, rooms, misses

    def passes(self, grade: Grade) -> bool:
        cores, memory = grade
        for fewer, less in self.misses:
            if fewer <= cores and less <= memory:
                return False
        for most_cores, most_memory in self.rooms or ():
            if cores <= most_cores and memory <= most_memory:
                return True
        return self.rooms is None

    def passing(self) -> Iterator[T]:
        """In no order, and some perhaps twice."""
        for room in [(_UNLIMITED, _UNLIMITED)] if self.rooms is None else self.rooms:
            for cores, entries in self.grades.within(room):
                most = min([room[1], *(less - 1 for fewer, less in self.misses if fewer <= cores)])
                for memory, request in entries:
                    if memory > most:
                        break
                    yield request

    @cached_property
    def few(self) -> list[T] | None:
        """All that pass, if that is only a few. It is the usual case, since those that fit have started."""
        found = list(islice(self.passing(), _FEW + 1))
        return found if len(found) <= _FEW else None


class Grades(Generic[T]):
    """Of all the waiting requests of one size."""

    def __init__(self) -> None:
        self._by_cores: dict[int, SortedList[tuple[int, T]]] = {}
        self._least_memory: dict[int, int] = {}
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
        self._least_memory[cores] = min(memory, self._least_memory.get(cores, memory))

    def remove(self, grade: Grade, request: T) -> None:
        cores, memory = grade
        self._by_cores[cores].remove((memory, request))
        if self._by_cores[cores]:
            self._least_memory[cores] = self._by_cores[cores][0][0]
        else:
            del self._by_cores[cores], self._least_memory[cores]
        if self._least and grade in self._least:
            self._least = None

    def has_any_within(self, most: Grade) -> bool:
        if self._least is None:
            self._least, lowest = [], _UNLIMITED
            for cores, memory in sorted(self._least_memory.items()):
                if memory < lowest:
                    lowest = memory
                    self._least.append((cores, memory))
        index = bisect_right(self._least, (most[0], _UNLIMITED))
        return index > 0 and self._least[index - 1][1] <= most[1]

    def within(self, most: Grade) -> Iterator[tuple[int, Iterable[tuple[int, T]]]]:
        """Each number of cores that some request within that grade names, with all that name it."""
        most_cores, most_memory = most
        for cores, least in self._least_memory.items():
            if least <= most_memory and cores <= most_cores:
                yield cores, self._by_cores[cores]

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
    """The most that a request like this one could name and still fit, on a host that has its whole chips free."""
    size, names_cores, names_memory = room.size, least.named.cores == 1, least.named.memory_mib == 1
    if (least.is_part or not (names_cores and names_memory)) and room.pick(least) is None:
        return None
    memory = room.spare_memory if size.memory_mib else _UNLIMITED
    if not (names_cores and size.cores) or size.chips_are_cores:
        return _UNLIMITED, memory
    if names_memory:
        return room.cores_for(least), memory

    def memory_with(cores: int) -> int:
        return replace(least, named=replace(least.named, cores=cores)).cores_and_memory_on(size)[1]

    return bisect_right(range(1, room.cores_for(least) + 1), memory, key=memory_with), memory
