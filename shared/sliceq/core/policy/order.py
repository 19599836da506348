"""Whose turn it is within one tier."""

import heapq
from itertools import count
from typing import NamedTuple

from sliceq.core.index.queue import Line, Rank
from sliceq.core.index.usage import Usage
from sliceq.model.resource import Tier
from sliceq.model.times import Millis


class Candidate(NamedTuple):
    """A line's first request; with `done_by`, its first that is short enough to fill a gap."""

    rank: Rank
    number: int
    line: Line
    done_by: Millis | None


class Order:
    """The project with the fewest chips for its weight, and of equals the one whose next request is older.

    Priority ranks only a project's own requests, so no project gains by raising all of them.
    """

    def __init__(self, usage: Usage, tier: Tier, now: Millis) -> None:
        self._usage = usage
        self._tier = tier
        self._now = now
        self._candidates: dict[str, list[Candidate]] = {}
        self._projects: list[tuple[float, tuple[Millis, int], str]] = []
        self._unranked: set[str] = set()
        self._numbers = count()

    def add(self, line: Line, done_by: Millis | None = None) -> None:
        """Either before the first `pop`, or for the project of the last."""
        if rank := line.first(self._now, done_by):
            candidate = Candidate(rank, next(self._numbers), line, done_by)
            heapq.heappush(self._candidates.setdefault(line.project, []), candidate)
            self._unranked.add(line.project)

    def pop(self) -> Candidate | None:
        for project in self._unranked:
            if own := self._candidates[project]:
                heapq.heappush(self._projects, (self._usage.share(project, self._tier), own[0].rank.age, project))
        if not self._projects:
            self._unranked = set()
            return None
        project = heapq.heappop(self._projects)[-1]
        self._unranked = {project}
        return heapq.heappop(self._candidates[project])
