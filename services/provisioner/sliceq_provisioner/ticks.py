"""Tells a request's silence from an outage of our own, by ticks that travel the same paths as renewals."""

from sliceq.kafka.formats import Tick
from sliceq.model.commands import Listened, Outage
from sliceq.model.times import Millis

_SLACK: Millis = 500


class TickWatch:
    """For one location. A path is a partition of `requests`; only the provisioner's clock is used."""

    def __init__(self) -> None:
        self._last: dict[int, tuple[Millis, Tick]] = {}

    def hear(self, path: int, tick: Tick, now: Millis) -> Listened | Outage:
        previous = self._last.get(path)
        self._last[path] = now, tick
        if previous is None or len(self._last) < tick.paths:
            return Outage()
        heard_at, last_tick = previous
        if now - heard_at > 2 * max(tick.interval, last_tick.interval) + _SLACK:
            return Outage()
        # A renewal may be stuck on any path, so the slowest one decides.
        return Listened(min(heard_at for heard_at, _ in self._last.values()))
