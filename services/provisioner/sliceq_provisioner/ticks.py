"""Tells a request's silence from an outage of our own, by ticks that travel the same paths as renewals."""

from sliceq.model.commands import Outage, RenewalsDelivered
from sliceq.model.times import Millis
from sliceq.storage.formats import Tick

_SLACK: Millis = 500


class TickWatch:
    """For one location. A path is a partition of `requests`; only the provisioner's clock is used."""

    def __init__(self) -> None:
        self._last: dict[int, tuple[Millis, Tick]] = {}

    def receive(self, path: int, tick: Tick, now: Millis) -> RenewalsDelivered | Outage:
        previous = self._last.get(path)
        self._last[path] = now, tick
        if previous is None or len(self._last) < tick.paths:
            return Outage()
        heard_at, last_tick = previous
        if now - heard_at > 2 * max(tick.interval, last_tick.interval) + _SLACK:
            return Outage()
        # A renewal may be stuck on any path, so the slowest one decides.
        return RenewalsDelivered(min(heard_at for heard_at, _ in self._last.values()))
