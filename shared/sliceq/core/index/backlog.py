"""The requests that wait in a pool: by share, then by size, then by constraint."""

from collections import Counter
from collections.abc import Iterator, MutableMapping
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct
from sortedcontainers import SortedDict

from sliceq.core.index.grades import Grades, is_graded
from sliceq.core.index.layout import HostSet
from sliceq.core.index.line import Line, Rank
from sliceq.core.index.shape import Shape, in_line, shape_of, tests_of_others
from sliceq.core.index.shares import Share, Shares
from sliceq.core.state.timing import time_left
from sliceq.model.fleet import Pool
from sliceq.model.resource import Resource, Tier
from sliceq.model.times import Millis

TIERS = tuple(Tier)


class Stage(NamedTuple):
    """Sorts in the order in which stages are served. Each is served whole before the next."""

    tier: int
    negated_priority: int


def stage_of(shape: Shape) -> Stage:
    return Stage(TIERS.index(shape.tier), -shape.priority)


class Size(Struct, frozen=True, cache_hash=True):
    shape: Shape
    """With no constraint or host list. Where it does not fit, no line of this size does."""
    is_simple: bool
    is_graded: bool


@lru_cache(maxsize=1024)
def size_of(line_shape: Shape) -> Size:
    return Size(line_shape.anywhere(), line_shape.is_simple, is_graded(line_shape.needs) and not line_shape.relaxed)


class SizeGroup:
    """One share's lines of one size. A pass can leave them all out with one test."""

    def __init__(self, size: Size) -> None:
        self.size = size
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


class Branch(NamedTuple):
    """What waits under one share."""

    sizes: dict[Size, int]
    """How many groups there are of each."""
    children: dict[Share, None]
    groups: dict[Size, SizeGroup]
    """Only a leaf has any."""


class Postponed:
    """The lines that passes had no time for. They take turns in further passes, until each has had one."""

    def __init__(self) -> None:
        self.lines: dict[Line, None] = {}
        self.next_pass: Millis | None = None
        self.barred: HostSet = 0
        """Without backfill: the hosts that requests ahead of them wait for."""


def _add_to(counts: MutableMapping[int, int], key: int, by: int) -> None:
    if count := counts.get(key, 0) + by:
        counts[key] = count
    else:
        del counts[key]


class Backlog:
    """A line sleeps after a pass, until it gains a request or `waking.py` sees a change that could help it."""

    def __init__(self, pool: Pool, shares: Shares, everything: HostSet) -> None:
        self.branches = {shares.root: Branch({}, {}, {})}
        self.sizes = self.branches[shares.root].sizes
        self.stages: SortedDict[Stage, dict[str | None, dict[Size, None]]] = SortedDict()
        """The sizes of each, by queue."""
        self.grades: dict[Size, Grades[Rank]] = {}
        self.searching_lines: dict[Line, None] = {}
        """Those that are not simple."""
        self.postponed = Postponed()
        self.awake_hosts = self._everything = everything
        """Every line is awake whose queue has any of these."""
        self._awake: set[Line] = set()
        self._pool = pool
        self._shares = shares
        self._limits: dict[Size, SortedDict[Millis, int]] = {}
        self.priorities = Counter[int]()
        """How many requests have each, of those by which a share ranks its own."""
        self.limits: SortedDict[Millis, int] = SortedDict()
        """How many have each run limit."""
        self._constrained: dict[str, Line] = {}
        """By request: a constraint's shape is dear to work out, and depends on who else has its tags."""
        self._tag_users: dict[str, dict[str, Resource]] = {}

    @property
    def is_awake(self) -> bool:
        return bool(self.awake_hosts or self._awake)

    def wake(self, line: Line) -> None:
        self._awake.add(line)

    def wake_hosts(self, hosts: HostSet) -> None:
        self.awake_hosts |= hosts

    def wake_all(self) -> None:
        self.awake_hosts = self._everything

    def take_awake(self) -> tuple[HostSet, set[Line]]:
        awake, self.awake_hosts, self._awake = (self.awake_hosts, self._awake), 0, set()
        return awake

    def shape_of(self, resource: Resource) -> Shape:
        if resource.spec.constraint is None:
            return shape_of(resource)
        if line := self._constrained.get(resource.name):
            return line.shape_of(resource)
        tested = (target.tag for _, target in tests_of_others(resource.spec.constraint))
        return shape_of(resource, {tag for tag in tested if len(self._tag_users.get(tag, ())) == 1})

    def line_of(self, constrained: str) -> Line:
        return self._constrained[constrained]

    def lines_under(self, share: Share) -> Iterator[Line]:
        if branch := self.branches.get(share):
            yield from (line for group in branch.groups.values() for line in group.lines.values())
            for child in branch.children:
                yield from self.lines_under(child)

    def add(self, resource: Resource, is_stand_in: bool = False) -> Line:
        shape, share = self._shape_in_line(resource, is_stand_in), self._shares.of(resource)
        branch, size = self.branches.get(share), size_of(shape)
        group = (branch and branch.groups.get(size)) or self._add_group(share, size)
        line = group.lines.get(shape) or Line(shape, share, self._pool, self.grades.get(size))
        group.change(line, resource, add=True)
        self._count(size, resource, 1)
        if is_stand_in:
            line.stand_ins[resource.name] = resource
        elif resource.spec.constraint:
            self._constrained[resource.name] = line
        if not size.is_simple:
            self.searching_lines[line] = None
        self._awake.add(line)
        return line

    def remove(self, resource: Resource, is_stand_in: bool = False) -> Line:
        shape, share = self._shape_in_line(resource, is_stand_in), self._shares.of(resource)
        group = self.branches[share].groups[size := size_of(shape)]
        line = group.lines[shape]
        group.change(line, resource, add=False)
        self._count(size, resource, -1)
        (line.stand_ins if is_stand_in else self._constrained).pop(resource.name, None)
        if not line.ranks:
            self._awake.discard(line)
            self.searching_lines.pop(line, None)
            self.postponed.lines.pop(line, None)
        if not group.lines:
            self._remove_group(share, size)
        return line

    def _shape_in_line(self, resource: Resource, is_stand_in: bool) -> Shape:
        return in_line(shape_of(resource) if is_stand_in else self.shape_of(resource))

    def _add_group(self, leaf: Share, size: Size) -> SizeGroup:
        if size not in self.sizes:
            self.stages.setdefault(stage_of(size.shape), {}).setdefault(size.shape.queue, {})[size] = None
            if size.is_graded:
                self.grades[size] = Grades()
        child = None
        for share in (*leaf.path, self._shares.root):
            branch = self.branches.get(share) or self.branches.setdefault(share, Branch({}, {}, {}))
            branch.sizes[size] = branch.sizes.get(size, 0) + 1
            if child:
                branch.children[child] = None
            child = share
        group = self.branches[leaf].groups[size] = SizeGroup(size)
        return group

    def _remove_group(self, leaf: Share, size: Size) -> None:
        del self.branches[leaf].groups[size]
        for share in (*leaf.path, self._shares.root):
            sizes = self.branches[share].sizes
            sizes[size] -= 1
            if not sizes[size]:
                del sizes[size]
            if not sizes and share.parent:
                del self.branches[share], self.branches[share.parent].children[share]
        if size not in self.sizes:
            self._forget_size(size)

    def _forget_size(self, size: Size) -> None:
        self.grades.pop(size, None)
        by_queue = self.stages[stage := stage_of(size.shape)]
        del by_queue[size.shape.queue][size]
        if not by_queue[size.shape.queue]:
            del by_queue[size.shape.queue]
        if not by_queue:
            del self.stages[stage]

    def _count(self, size: Size, resource: Resource, by: int) -> None:
        _add_to(self.priorities, resource.spec.priority, by)
        limit = 0 if resource.spec.terminate_at else time_left(resource.spec, self._pool)
        if limit is None:
            return
        _add_to(self.limits, limit, by)
        if size not in self._limits:
            self._limits[size] = SortedDict()
        _add_to(self._limits[size], limit, by)
        if not self._limits[size]:
            del self._limits[size]

    def shortest_limit(self, size: Size) -> Millis | None:
        """A termination time counts as no time at all."""
        return self._limits[size].peekitem(0)[0] if size in self._limits else None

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
