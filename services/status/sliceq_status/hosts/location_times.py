"""The time in each location, by the clock that set its deadlines. This replica's own could end every job early."""

import time

from sliceq.model.records import Key, Record
from sliceq.model.times import Millis, from_seconds
from sliceq_status.store.catalog import Catalog


class LocationTimes:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._seen: dict[str, tuple[tuple[int, Millis], float]] = {}
        """The `seq` and time of its last event, and when that came."""
        catalog.listeners.append(self._on_change)

    def now(self, location: str) -> Millis:
        """It is behind by as long as the last event took to come, and never ahead."""
        (_, then), seen_at = self._look(location)
        return then + from_seconds(time.monotonic() - seen_at)

    def _on_change(self, key: Key, _old: Record | None, _new: Record | None) -> None:
        if key.location in self._catalog.table.clocks:
            self._look(key.location)

    def _look(self, location: str) -> tuple[tuple[int, Millis], float]:
        clock = self._catalog.table.clocks[location]
        if location not in self._seen or self._seen[location][0] != clock:
            self._seen[location] = clock, time.monotonic()
        return self._seen[location]
