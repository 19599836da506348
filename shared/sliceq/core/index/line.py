"""One share's waiting requests of one shape, in order."""

from itertools import chain, islice
from typing import NamedTuple

from sortedcontainers import SortedList

from sliceq.core.index.shape import Shape
from sliceq.core.index.shares import Share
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
    """One project's requests of one shape; or one owner's, where owners count."""

    def __init__(self, shape: Shape, share: Share, pool: Pool) -> None:
        self.shape = shape
        self.share = share
        self.stand_ins: dict[str, Resource] = {}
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

    def preference(self, rank: Rank) -> tuple[bool, int]:
        """Orders the lines that one request waits in: its own, its alternatives', and then those where it borrows."""
        stand_in = self.stand_ins.get(rank.name)
        return self.shape.borrows, stand_in.spec.chosen if stand_in else -1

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
