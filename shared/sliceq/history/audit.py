"""Who held which chips, and when."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from sliceq.core.index.location import Location
from sliceq.model.events import Event, StateChanged
from sliceq.model.lifecycle import ALLOCATED, State
from sliceq.model.names import split_name
from sliceq.model.resource import Resource, chips_by_host
from sliceq.model.times import HOUR, Millis


class Tenure(NamedTuple):
    """One attempt on one host: from PROVISIONING up to, but not including, the end of its teardown."""

    name: str
    project: str
    owner: str | None
    tier: str
    pool: str
    host: str
    chips: list[int]
    start: Millis
    until: Millis | None


class Audit:
    """Gives each tenure to `take` as it ends, and those that have not on `finish`."""

    def __init__(self, take: Callable[[Tenure], None]) -> None:
        self.last_time: Millis = 0
        self._take = take
        self._open: dict[str, Resource] = {}

    def observe(self, event: Event, location: Location) -> None:
        self.last_time = max(self.last_time, event.time)
        if isinstance(fact := event.data, StateChanged):
            if fact.to is State.PROVISIONING:
                self._open[event.subject] = location.resources[event.subject]
            elif fact.source in ALLOCATED and fact.to not in ALLOCATED:
                self._close(self._open.pop(event.subject), event.time)

    def finish(self) -> None:
        for resource in self._open.values():
            self._close(resource, None)

    def _close(self, held: Resource, until: Millis | None) -> None:
        for host, chips in chips_by_host(held.placement).items():
            self._take(
                Tenure(
                    held.name, held.project, held.owner, held.spec.tier, held.spec.pool, host, chips, held.since, until
                )
            )


class Period(NamedTuple):
    start: Millis | None
    until: Millis | None

    def overlaps(self, tenure: Tenure) -> bool:
        began_in_time = self.until is None or tenure.start < self.until
        return began_in_time and (self.start is None or tenure.until is None or tenure.until > self.start)


class ChipHours:
    """Chip-hours within a period, by project, owner, tier and pool. One pool's hours are not another's."""

    def __init__(self, period: Period) -> None:
        self._period = period
        self._chip_millis: Counter[tuple[str, ...]] = Counter()

    def add(self, tenure: Tenure, now: Millis) -> None:
        """A tenure that has not ended counts up to `now`."""
        start = max(tenure.start, self._period.start or 0)
        end = now if tenure.until is None else tenure.until
        end = end if self._period.until is None else min(end, self._period.until)
        key = tenure.project, tenure.owner or "", tenure.tier, split_name(tenure.name).location, tenure.pool
        self._chip_millis[key] += len(tenure.chips) * max(0, end - start)

    def rows(self) -> list[dict[str, object]]:
        return [
            {
                "project": project,
                "owner": owner or None,
                "tier": tier,
                "chipHours": round(millis / HOUR, 6),
                "location": location,
                "pool": pool,
            }
            for (project, owner, tier, location, pool), millis in sorted(self._chip_millis.items())
        ]
