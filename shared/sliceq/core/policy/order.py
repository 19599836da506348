"""Who goes first. `_standing` is the rule; a pass draws on it one request at a time, and `why` for a whole queue."""

import heapq
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from itertools import count, takewhile
from statistics import median_low
from typing import NamedTuple

from sliceq.core.index.line import Line, Rank, rank_of
from sliceq.core.index.location import Location
from sliceq.core.index.pool import PoolIndex
from sliceq.core.index.queue import SizeGroup
from sliceq.model.resource import Resource, Tier
from sliceq.model.times import Millis

TIERS = tuple(Tier)

_Standing = tuple[float, Millis, int, str]


def _standing(chips: int, weight: float, first: Rank) -> _Standing:
    """Within a tier, the project with the fewest chips for its weight; of equals, the one whose next request is older.

    Priority ranks only a project's own requests, so no project gains by raising all of them.
    """
    return chips / weight, first.arrival, first.first_seq, first.name


def claimants_in_order(location: Location, names: Iterable[str]) -> list[Resource]:
    return sorted((location.resources[name] for name in names), key=lambda claimant: claimant.first_seq)


def hold_owners_in_order(pool: PoolIndex) -> list[str]:
    return sorted(pool.holds)


class Candidate(NamedTuple):
    """A line's first request; with `done_by`, its first that is short enough to fill a gap."""

    rank: Rank
    number: int
    line: Line
    done_by: Millis | None
    group: SizeGroup | None
    """Set if the group's later lines are still to be added."""


class FairShare:
    """Gives one tier's candidates in order, as the projects' chips change."""

    def __init__(self, pool: PoolIndex, tier: Tier, now: Millis) -> None:
        self._usage = pool.usage
        self._tier = tier
        self._now = now
        self._candidates: dict[str, list[Candidate]] = {}
        self._projects: list[tuple[_Standing, str]] = []
        self._unranked: set[str] = set()
        self._numbers = count()

    def add(self, line: Line, done_by: Millis | None = None, group: SizeGroup | None = None) -> None:
        """Either before the first `pop`, or for the project of the last."""
        if rank := line.first(self._now, done_by):
            candidate = Candidate(rank, next(self._numbers), line, done_by, group)
            heapq.heappush(self._candidates.setdefault(line.project, []), candidate)
            self._unranked.add(line.project)

    def pop(self) -> Candidate | None:
        usage = self._usage
        for project in self._unranked:
            if own := self._candidates[project]:
                standing = _standing(usage.used(project, self._tier), usage.weight(project), own[0].rank)
                heapq.heappush(self._projects, (standing, project))
        if not self._projects:
            self._unranked = set()
            return None
        project = heapq.heappop(self._projects)[-1]
        self._unranked = {project}
        return heapq.heappop(self._candidates[project])


class Lineup:
    """A pool's whole queue, in the order in which it would start if each request fitted."""

    def __init__(self, location: Location, pool: PoolIndex) -> None:
        owners = hold_owners_in_order(pool)
        self._front = [*(each.name for each in claimants_in_order(location, pool.claims.claimants)), *owners]
        served = [rank_of(location.resources[name]) for name in owners]
        self._tiers = {
            tier: {project: _Backlog(pool, project, tier, served) for project in pool.queue.of_project}
            for tier in TIERS
        }

    def __len__(self) -> int:
        return len(self._front) + sum(map(self._length_of, TIERS))

    def _length_of(self, tier: Tier) -> int:
        return sum(len(ranks) for backlog in self._tiers[tier].values() for ranks, _ in backlog.lines)

    def names(self) -> list[str]:
        tiers = ([each for own in backlogs.values() for each in own.standings()] for backlogs in self._tiers.values())
        return self._front + [standing[-1] for standings in tiers for standing in sorted(standings)]

    def first(self) -> str | None:
        tiers = (
            min(filter(None, (own.first() for own in each.values())), default=None) for each in self._tiers.values()
        )
        return next(iter(self._front), None) or next((standing[-1] for standing in tiers if standing), None)

    def position(self, resource: Resource) -> int | None:
        """From 1, without ranking the rest. None while it is out of the running."""
        if resource.is_out_of_the_running:
            return None
        if resource.name in self._front:
            return self._front.index(resource.name) + 1
        tier, backlogs = resource.spec.tier, self._tiers[resource.spec.tier]
        standing = backlogs[resource.project].standing_of(rank_of(resource))
        earlier_tiers = sum(map(self._length_of, takewhile(lambda each: each is not tier, TIERS)))
        return len(self._front) + earlier_tiers + sum(own.count_before(standing) for own in backlogs.values()) + 1


class _Backlog:
    """One project's part of a tier. The chips of each of its requests count against those behind it."""

    def __init__(self, pool: PoolIndex, project: str, tier: Tier, served: list[Rank]) -> None:
        self._used, self._weight = pool.usage.used(project, tier), pool.usage.weight(project)
        self.lines: list[tuple[list[Rank], int]] = []
        for line in pool.queue.lines(project):
            if line.shape.tier is tier:
                ranks = list(line.ranks)
                for rank in filter(line.ranks.__contains__, served):
                    del ranks[bisect_left(ranks, rank)]
                self.lines.append((ranks, sum(line.shape.sizes)))

    def first(self) -> _Standing | None:
        rank = min((ranks[0] for ranks, _ in self.lines if ranks), default=None)
        return rank and _standing(self._used, self._weight, rank)

    def standings(self) -> Iterable[_Standing]:
        used = self._used
        for rank, chips in sorted((rank, chips) for ranks, chips in self.lines for rank in ranks):
            yield _standing(used, self._weight, rank)
            used += chips

    def standing_of(self, rank: Rank) -> _Standing:
        ahead = sum(chips * bisect_left(ranks, rank) for ranks, chips in self.lines)
        return _standing(self._used + ahead, self._weight, rank)

    def count_before(self, standing: _Standing) -> int:
        """Bisects all lines at once, since merging them would cost as much as the whole order."""
        count, undecided = 0, [ranks for ranks, _ in self.lines]
        while undecided := [ranks for ranks in undecided if ranks]:
            pivot = median_low(ranks[len(ranks) // 2] for ranks in undecided)
            if self.standing_of(pivot) < standing:
                count += sum(bisect_right(ranks, pivot) for ranks in undecided)
                undecided = [ranks[bisect_right(ranks, pivot) :] for ranks in undecided]
            else:
                undecided = [ranks[: bisect_left(ranks, pivot)] for ranks in undecided]
        return count
