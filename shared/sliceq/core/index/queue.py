"""The requests that wait in a pool, by shape and then by project."""

from itertools import chain, islice
from typing import NamedTuple

from sortedcontainers import SortedList

from sliceq.core.index.shape import Shape, shape_of
from sliceq.core.state.timing import driver_times, run_limit
from sliceq.model.fleet import Pool
from sliceq.model.resource import Resource, Spec
from sliceq.model.times import Millis

BACKFILL_DEPTH = 500
"""How many of a line's shortest requests are looked at for one gap."""


class Rank(NamedTuple):
    """Sorts in a project's own order: higher priority, then arrival."""

    negated_priority: int
    arrival: Millis
    first_seq: int
    name: str

    @property
    def age(self) -> tuple[Millis, int]:
        return self.arrival, self.first_seq


def rank_of(resource: Resource) -> Rank:
    return Rank(-resource.spec.priority, resource.spec.arrival, resource.first_seq, resource.name)


class _OtherOrders:
    """A line's ranks by age, by run limit and by termination time."""

    def __init__(self, pool: Pool) -> None:
        self.by_age: SortedList[tuple[tuple[Millis, int], Rank]] = SortedList()
        self.by_limit: SortedList[tuple[Millis, Rank]] = SortedList()
        self.by_termination: SortedList[tuple[Millis, Rank]] = SortedList()
        self._pool = pool

    def change(self, rank: Rank, spec: Spec, add: bool) -> None:
        change = SortedList.add if add else SortedList.remove
        change(self.by_age, (rank.age, rank))
        if (limit := run_limit(spec, self._pool)) is not None:
            change(self.by_limit, (limit, rank))
        if spec.terminate_at is not None:
            change(self.by_termination, (spec.terminate_at, rank))


class Line:
    """One project's requests of one shape."""

    def __init__(self, shape: Shape, project: str, pool: Pool) -> None:
        self.shape = shape
        self.project = project
        self.chips = sum(shape.sizes)
        self.ranks: SortedList[Rank] = SortedList()
        self._pool = pool
        self._others: _OtherOrders | None = None
        self._unsorted: dict[Rank, Spec] = {}
        """Not yet in `_others`. Many a request starts before those are needed."""

    def add(self, resource: Resource) -> None:
        self.ranks.add(rank := rank_of(resource))
        self._unsorted[rank] = resource.spec

    def remove(self, resource: Resource) -> None:
        self.ranks.remove(rank := rank_of(resource))
        if not self._unsorted.pop(rank, None):
            self._sorted().change(rank, resource.spec, add=False)

    def _sorted(self) -> _OtherOrders:
        others = self._others = self._others or _OtherOrders(self._pool)
        for rank, spec in self._unsorted.items():
            others.change(rank, spec, add=True)
        self._unsorted.clear()
        return others

    def oldest(self) -> Rank:
        return self._sorted().by_age[0][1]

    def first(self, now: Millis, done_by: Millis | None = None) -> Rank | None:
        """The first in order; with `done_by`, of those whose chips would be free again by then."""
        if done_by is None:
            return self.ranks[0] if self.ranks else None
        others, (start, stop) = self._sorted(), driver_times(self._pool.driver)
        short = others.by_limit.irange(maximum=(done_by - now - start - stop + 1,))  # type: ignore[arg-type]
        early = others.by_termination.irange(maximum=(done_by - stop + 1,))  # type: ignore[arg-type]
        return min((t for _, t in chain(islice(short, BACKFILL_DEPTH), islice(early, BACKFILL_DEPTH))), default=None)


class Queue:
    """A shape sleeps after a pass, until a change that could help it."""

    def __init__(self, pool: Pool) -> None:
        self.shapes: dict[Shape, dict[str, Line]] = {}
        self.of_project: dict[str, dict[Shape, Line]] = {}
        self.all_awake = True
        self._awake: set[Shape] = set()
        self._pool = pool

    @property
    def is_awake(self) -> bool:
        return self.all_awake or bool(self._awake)

    def take_awake(self) -> list[Shape]:
        awake = list(self.shapes) if self.all_awake else [shape for shape in self._awake if shape in self.shapes]
        self.all_awake, self._awake = False, set()
        return awake

    def add(self, resource: Resource) -> None:
        shape, project = shape_of(resource), resource.project
        lines = self.shapes.setdefault(shape, {})
        if project not in lines:
            lines[project] = self.of_project.setdefault(project, {})[shape] = Line(shape, project, self._pool)
        lines[project].add(resource)
        self._awake.add(shape)

    def remove(self, resource: Resource) -> None:
        shape, project = shape_of(resource), resource.project
        line = self.shapes[shape][project]
        line.remove(resource)
        if not line.ranks:
            del self.shapes[shape][project], self.of_project[project][shape]
            if not self.shapes[shape]:
                del self.shapes[shape]
            if not self.of_project[project]:
                del self.of_project[project]
