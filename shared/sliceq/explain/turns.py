"""The order of one tier's waiting requests, as `Order` would give them if each one started."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from statistics import median_low

from sliceq.core.index.pool import PoolIndex
from sliceq.core.index.queue import Line, Rank, rank_of
from sliceq.model.resource import Resource, Tier
from sliceq.model.times import Millis

_Rank = tuple[float, Millis, int, str]


class _Backlog:
    """One project's part. Each of its requests ranks after the one before, whose chips count against it."""

    def __init__(self, used: int, weight: float) -> None:
        self.lines: list[tuple[list[Rank], int]] = []
        self._used = used
        self._weight = weight

    def add(self, line: Line, served: list[Rank]) -> None:
        ranks = list(line.ranks)
        for rank in served:
            if rank in line.ranks:
                del ranks[bisect_left(ranks, rank)]
        self.lines.append((ranks, line.chips))

    def _rank(self, rank: Rank, chips_ahead: int) -> _Rank:
        return (self._used + chips_ahead) / self._weight, rank.arrival, rank.first_seq, rank.name

    def ranks(self) -> Iterable[_Rank]:
        chips_ahead = 0
        for rank, chips in sorted((rank, chips) for ranks, chips in self.lines for rank in ranks):
            yield self._rank(rank, chips_ahead)
            chips_ahead += chips

    def rank_of(self, rank: Rank) -> _Rank:
        return self._rank(rank, sum(chips * bisect_left(ranks, rank) for ranks, chips in self.lines))

    def count_before(self, rank: _Rank) -> int:
        """Bisects all lines at once, since merging them would cost as much as the whole order."""
        count, undecided = 0, [ranks for ranks, _ in self.lines]
        while undecided := [ranks for ranks in undecided if ranks]:
            pivot = median_low(ranks[len(ranks) // 2] for ranks in undecided)
            if self.rank_of(pivot) < rank:
                count += sum(bisect_right(ranks, pivot) for ranks in undecided)
                undecided = [ranks[bisect_right(ranks, pivot) :] for ranks in undecided]
            else:
                undecided = [ranks[: bisect_left(ranks, pivot)] for ranks in undecided]
        return count


class Turns:
    def __init__(self, pool: PoolIndex, tier: Tier, served: list[Resource]) -> None:
        """`served` are left out."""
        self._backlogs: dict[str, _Backlog] = {}
        left_out = list(map(rank_of, served))
        for project, lines in pool.queue.of_project.items():
            backlog = self._backlogs[project] = _Backlog(pool.usage.used(project, tier), pool.usage.weight(project))
            for line in lines.values():
                if line.shape.tier is tier:
                    backlog.add(line, left_out)

    def __len__(self) -> int:
        return sum(len(ranks) for backlog in self._backlogs.values() for ranks, _ in backlog.lines)

    def names(self) -> list[str]:
        return [rank[-1] for rank in sorted(rank for backlog in self._backlogs.values() for rank in backlog.ranks())]

    def count_before(self, resource: Resource) -> int:
        rank = self._backlogs[resource.project].rank_of(rank_of(resource))
        return sum(backlog.count_before(rank) for backlog in self._backlogs.values())
