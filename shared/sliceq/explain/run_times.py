"""How long work will run, going by how long this location's work really ran."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable

from sliceq.core.state.timing import time_left
from sliceq.model.fleet import Fleet
from sliceq.model.lifecycle import FINISHED, QUEUED, REQUEUE_REASONS, State
from sliceq.model.resource import Resource, last_run
from sliceq.model.times import Millis, earliest

_ENOUGH = 10
"""With fewer finished runs than this, a limit is believed, and work without one is judged by the whole location's."""

_Likeness = tuple[str | None, int | None]
_ANY_WITHOUT_A_LIMIT: _Likeness = None, None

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

    def count_beyond(self, length: float) -> int:
        """How many runs were seen to end after that length."""
        return len(self.lengths) - bisect_right(self.lengths, length)

    def median_beyond(self, length: float) -> float | None:
        """Of the runs that last longer than this. None if fewer than half of them have been seen to end."""
        passed = bisect_right(self.lengths, length)
        index = bisect_left(self._ended, (1 + self._ended[passed]) / 2 - 1e-9, lo=passed + 1)
        return self.lengths[index - 1] if index < len(self._ended) else None


class RunTimes:
    """Work with a limit is measured as a share of that limit, and only against its project's work with a like limit."""

    def __init__(self, fleet: Fleet, resources: Iterable[Resource], now: Millis) -> None:
        self._fleet = fleet
        self._now = now
        runs: dict[_Likeness, list[Run]] = defaultdict(list)
        for resource in resources:
            if resource.state is State.ACTIVE or resource.state in FINISHED:
                length, limit = last_run(resource, now), self._limit(resource)
                if length is not None:
                    run = length / (limit or 1), resource.state is State.ACTIVE or resource.reason in REQUEUE_REASONS
                    runs[_likeness(resource, limit)].append(run)
                    if limit is None:
                        runs[_ANY_WITHOUT_A_LIMIT].append(run)
        self._survivals = {key: _Survival(own) for key, own in runs.items()}

    def expected(self, resource: Resource) -> Millis | None:
        """From ACTIVE to its end. None where only its limit, if it has one, says anything."""
        limit, so_far = self._limit(resource), self._now - resource.since if resource.state is State.ACTIVE else 0
        survival = self._survivals.get(_likeness(resource, limit))
        if limit:
            if survival is None or survival.count_beyond(so_far / limit) < _ENOUGH:
                return None
            share = survival.median_beyond(so_far / limit)
            return None if share is None or share >= 1 else round(share * limit)
        if survival is None or len(survival.lengths) < _ENOUGH:
            survival = self._survivals.get(_ANY_WITHOUT_A_LIMIT)
        if survival is None or not survival.lengths:
            return None
        median = survival.median_beyond(so_far)
        # Work that has outlasted most of what is known is taken to be halfway through.
        return round(max(2 * so_far, survival.lengths[-1]) if median is None else median)

    def _limit(self, resource: Resource) -> Millis | None:
        """A termination time is a limit too, from when the work began or could."""
        spec, pool = resource.spec, self._fleet.pools.get(resource.spec.pool)
        limit = time_left(spec, pool) if pool else spec.max_run
        if spec.terminate_at is None:
            return limit
        actives = (step.time for step in reversed(resource.history) if step.state is State.ACTIVE)
        began = self._now if resource.state in QUEUED else next(actives, self._now)
        return earliest(limit, max(1, spec.terminate_at - began))


def _likeness(resource: Resource, limit: Millis | None) -> _Likeness:
    """Limits are alike if they lie between the same two powers of four."""
    return resource.project, (limit.bit_length() + 1) // 2 if limit else None
