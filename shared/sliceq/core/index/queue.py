"""The requests that wait in a pool: by size, then by project, then by constraint."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from sortedcontainers import SortedDict

from sliceq.core.index.layout import HostSet
from sliceq.core.index.line import Line, Rank
from sliceq.core.index.shape import Shape, shape_of, tests_of_others
from sliceq.model.fleet import Pool
from sliceq.model.resource import Resource
from sliceq.model.times import Millis


class Size(NamedTuple):
    shape: Shape
    """With no constraint. Where it does not fit, no line of this size does."""
    is_simple: bool


@lru_cache(maxsize=1024)
def size_of(shape: Shape) -> Size:
    return Size(shape.unconstrained() if shape.constraints or shape.has_tags else shape, shape.is_simple)


class SizeGroup:
    """One project's lines of one size. A pass can leave them all out with one test."""

    def __init__(self, size: Size) -> None:
        self.size = size
        self.chips = sum(size.shape.sizes)
        self.lines: dict[Shape, Line] = {}
        self._by_head: SortedDict[Rank, Line] | None = None
        """Most groups never have a second line."""

    @property
    def has_had_several_lines(self) -> bool:
        return self._by_head is not None

    def first(self) -> Line:
        return next(iter(self.lines.values())) if self._by_head is None else self._by_head.peekitem(0)[1]

    def in_order(self, after: Rank | None = None) -> Iterator[Line]:
        """Those whose first request comes after that rank."""
        if self._by_head is None:
            return (line for line in self.lines.values() if after is None or after < line.ranks[0])
        return map(self._by_head.__getitem__, self._by_head.irange(after, inclusive=(False, True)))

    def change(self, line: Line, resource: Resource, add: bool) -> None:
        if self._by_head is None and self.lines and line.shape not in self.lines:
            self._by_head = SortedDict({each.ranks[0]: each for each in self.lines.values()})
        if self._by_head is not None and line.ranks:
            del self._by_head[line.ranks[0]]
        (line.add if add else line.remove)(resource)
        if not line.ranks:
            del self.lines[line.shape]
            return
        self.lines[line.shape] = line
        if self._by_head is not None:
            self._by_head[line.ranks[0]] = line


class Postponed:
    """The lines that passes had no time for. They take turns in further passes, until each has had one."""

    def __init__(self) -> None:
        self.lines: dict[Line, None] = {}
        self.next_pass: Millis | None = None
        self.barred: HostSet = 0
        """Without backfill: the hosts that requests ahead of them wait for."""


class Queue:
    """A line sleeps after a pass, until a change that could help it."""

    def __init__(self, pool: Pool) -> None:
        self.sizes: dict[Size, dict[str, SizeGroup]] = {}
        self.of_project: dict[str, dict[Size, SizeGroup]] = {}
        self.searching_lines: dict[Line, None] = {}
        """Those that are not simple."""
        self.postponed = Postponed()
        self.all_awake = True
        self._awake: set[Line] = set()
        self._pool = pool
        self._constrained: dict[str, Line] = {}
        """By request: a constraint's shape is dear to work out, and depends on who else has its tags."""
        self._tag_users: dict[str, dict[str, Resource]] = {}

    @property
    def is_awake(self) -> bool:
        return self.all_awake or bool(self._awake)

    def wake(self, line: Line) -> None:
        self._awake.add(line)

    def take_awake(self) -> set[Line] | None:
        """None for all."""
        awake = None if self.all_awake else self._awake
        self.all_awake, self._awake = False, set()
        return awake

    def shape_of(self, resource: Resource) -> Shape:
        if resource.spec.constraint is None:
            return shape_of(resource)
        if line := self._constrained.get(resource.name):
            return line.shape
        tested = (target.tag for _, target in tests_of_others(resource.spec.constraint))
        return shape_of(resource, {tag for tag in tested if len(self._tag_users.get(tag, ())) == 1})

    def line_of(self, constrained: str) -> Line:
        return self._constrained[constrained]

    def lines(self, project: str) -> Iterator[Line]:
        return (line for group in self.of_project[project].values() for line in group.lines.values())

    def add(self, resource: Resource) -> Line:
        shape, project = self.shape_of(resource), resource.project
        groups = self.sizes.setdefault(size := size_of(shape), {})
        if (group := groups.get(project)) is None:
            group = groups[project] = self.of_project.setdefault(project, {})[size] = SizeGroup(size)
        line = group.lines.get(shape) or Line(shape, project, self._pool)
        group.change(line, resource, add=True)
        if resource.spec.constraint:
            self._constrained[resource.name] = line
        if not size.is_simple:
            self.searching_lines[line] = None
        self._awake.add(line)
        return line

    def remove(self, resource: Resource) -> Line:
        shape, project = self.shape_of(resource), resource.project
        groups = self.sizes[size := size_of(shape)]
        line = groups[project].lines[shape]
        groups[project].change(line, resource, add=False)
        self._constrained.pop(resource.name, None)
        if not line.ranks:
            self._awake.discard(line)
            self.searching_lines.pop(line, None)
            self.postponed.lines.pop(line, None)
        if not groups[project].lines:
            del groups[project], self.of_project[project][size]
            if not groups:
                del self.sizes[size]
            if not self.of_project[project]:
                del self.of_project[project]
        return line

    def count_tag_user(self, resource: Resource, is_live: bool) -> None:
        """Of every request that carries or tests tags. A tag's only user is queued as if it had named none."""
        tested = (target.tag for _, target in tests_of_others(resource.spec.constraint))
        for tag in {*resource.spec.tags, *tested}:
            users = self._tag_users.setdefault(tag, {})
            was_user = users.pop(resource.name, None) is not None
            other = next(iter(users.values())) if len(users) == 1 and was_user != is_live else None
            if is_live:
                users[resource.name] = resource
            elif not users:
                del self._tag_users[tag]
            if other and other.name in self._constrained and tests_of_others(other.spec.constraint):
                self.remove(other)
                self.add(other)
