"""How long work will run, going by how long this location's work really ran."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable

from sliceq.core.state.timing import run_limit
from sliceq.model.fleet import Fleet
from sliceq.model.lifecycle import FINISHED, REQUEUE_REASONS, State
from sliceq.model.resource import Resource, last_run
from sliceq.model.times import Millis

_ENOUGH = 10
"""With fewer finished runs than this, a project is judged by the whole location's."""

Run = tuple[float, bool]
"""A length, and whether it was cut short or still goes on."""


class _Survival:
    """The Kaplan-Meier estimate of the share of runs that outlast each length. Long runs are rarely finished ones."""

    def __init__(self, runs: list[Run]) -> None:
        self.lengths: list[float] = []
        self._ended = [0.0]
        for rank, (length, is_open) in enumerate(sorted(runs)):
            if not is_open:
                self.lengths.append(length)
                self._ended.append(1 - (1 - self._ended[-1]) * (1 - 1 / (len(runs) - rank)))

    def median_beyond(self, length: float) -> float | None:
        """Of the runs that last longer than this. None if fewer than half of them have been seen to end."""
        passed = bisect_right(self.lengths, length)
        index = bisect_left(self._ended, (1 + self._ended[passed]) / 2 - 1e-9, lo=passed + 1)
        return self.lengths[index - 1] if index < len(self._ended) else None


class RunTimes:
    """Work with a limit is measured as a share of that limit, and apart from work without one."""

    def __init__(self, fleet: Fleet, resources: Iterable[Resource], now: Millis) -> None:
        self._fleet = fleet
        self._now = now
        runs: dict[tuple[bool, str | None], list[Run]] = defaultdict(list)
        for resource in resources:
            if resource.state is State.ACTIVE or resource.state in FINISHED:
                length, limit = last_run(resource, now), self._limit(resource)
                if length is not None:
                    run = length / (limit or 1), resource.state is State.ACTIVE or resource.reason in REQUEUE_REASONS
                    runs[bool(limit), None].append(run)
                    runs[bool(limit), resource.project].append(run)
        self._survivals = {key: _Survival(own) for key, own in runs.items()}

    def _limit(self, resource: Resource) -> Millis | None:
        pool = self._fleet.pools.get(resource.spec.pool)
        return run_limit(resource.spec, pool) if pool else resource.spec.max_run

    def expected(self, resource: Resource) -> Millis | None:
        """From ACTIVE to its end. None where only its limit, if it has one, says anything."""
        limit = self._limit(resource)
        survival = self._survivals.get((bool(limit), resource.project))
        if survival is None or len(survival.lengths) < _ENOUGH:
            survival = self._survivals.get((bool(limit), None))
        if survival is None or not survival.lengths:
            return None
        so_far = (self._now - resource.since if resource.state is State.ACTIVE else 0) / (limit or 1)
        median = survival.median_beyond(so_far)
        if limit:
            return None if median is None or median >= 1 else round(median * limit)
        # Work that has outlasted most of what is known is taken to be halfway through.
        return round(max(2 * so_far, survival.lengths[-1]) if median is None else median)
