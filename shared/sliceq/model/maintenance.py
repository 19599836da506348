"""A fleet's maintenance windows, by host."""

from collections.abc import Iterable
from typing import NamedTuple

from sliceq.model.fleet import Fleet
from sliceq.model.times import Millis, from_rfc3339


class MaintenancePeriod(NamedTuple):
    start: Millis
    until: Millis
    name: str


class Calendar:
    def __init__(self, fleet: Fleet) -> None:
        self._by_host: dict[str, list[MaintenancePeriod]] = {}
        for name, window in fleet.maintenance.items():
            period = MaintenancePeriod(from_rfc3339(window.start), from_rfc3339(window.until), name)
            for host in window.hosts:
                self._by_host.setdefault(host, []).append(period)

    def next_on(self, hosts: Iterable[str], now: Millis) -> MaintenancePeriod | None:
        """The one in force, or else the first to come."""
        return min((each for host in hosts for each in self._by_host.get(host, ()) if now < each.until), default=None)

    def closed(self, now: Millis) -> set[str]:
        return {host for host, own in self._by_host.items() if any(each.start <= now < each.until for each in own)}
