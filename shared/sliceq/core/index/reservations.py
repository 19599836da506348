"""Which hosts of a pool each tier may use, as reservations and maintenance windows begin and end."""

from collections.abc import Callable
from typing import NamedTuple

from sliceq.core.index.layout import HostSet, Layout, union
from sliceq.core.index.shape import Shape
from sliceq.model.fleet import Fleet, Pool
from sliceq.model.resource import Tier
from sliceq.model.times import Millis, earliest, from_rfc3339

UNRESERVED = ""
"""The name of the zone that is in no reservation."""
_SHAPES_KEPT = 1024


class Cutoff(NamedTuple):
    """Hosts that work may use only if it is done by `time`; with no time, not at all."""

    hosts: HostSet
    time: Millis | None
    preempts: bool = False
    """Work that can be preempted by then may use them too."""


def cut_off(cutoffs: list[Cutoff], done_at: Millis | None, preempted_at: Millis | None = None) -> HostSet:
    hosts = 0
    for cutoff in cutoffs:
        gone_at = earliest(done_at, preempted_at) if cutoff.preempts else done_at
        if gone_at is None or cutoff.time is None or gone_at > cutoff.time:
            hosts |= cutoff.hosts
    return hosts


class MaintenanceWindow(NamedTuple):
    """Its part of a pool."""

    name: str
    hosts: HostSet
    notice: Millis
    """When work that can be preempted must be told."""
    start: Millis
    until: Millis


class Booking(NamedTuple):
    """One reservation's part of a pool."""

    name: str
    project: str
    hosts: HostSet
    start: Millis
    until: Millis | None
    is_in_force: bool

    def serves(self, shape: Shape) -> bool:
        return shape.tier is Tier.RESERVED and shape.project == self.project and shape.reservation in (None, self.name)


class Reservations:
    """As of one instant, and true until `next_change`."""

    def __init__(self, fleet: Fleet, pool: Pool, layout: Layout, now: Millis, preemption_time: Millis) -> None:
        never_reserved = layout.set_of(fleet.second_pool_hosts(pool)) if fleet.reservations else 0
        bookings = [
            Booking(
                name,
                r.project,
                hosts,
                from_rfc3339(r.start) if r.start else 0,
                from_rfc3339(r.until) if r.until else None,
                r.is_in_force(now),
            )
            for name, r in fleet.reservations.items()
            if (hosts := layout.set_of(r.hosts) & ~never_reserved)
        ]
        self._layout = layout
        self._open: dict[Shape, HostSet] = {}
        self._remaining = [booking for booking in bookings if booking.until is None or now < booking.until]
        self._current = [booking for booking in bookings if booking.is_in_force]
        self._coming = [booking for booking in self._remaining if now < booking.start]
        self.maintenance = [
            MaintenanceWindow(name, hosts, start - preemption_time, start, until)
            for name, window in fleet.maintenance.items()
            for start, until in [(from_rfc3339(window.start), from_rfc3339(window.until))]
            if now < until and (hosts := layout.set_of(window.hosts))
        ]
        """Those that have not ended."""
        self.in_maintenance = _hosts_of([window for window in self.maintenance if window.start <= now])
        self._coming_maintenance = [Cutoff(w.hosts, w.start, preempts=True) for w in self.maintenance if now < w.start]
        self.next_change = earliest(
            *(booking.until for booking in self._current),
            *(booking.start for booking in self._coming),
            *(time for w in self.maintenance for time in (w.notice, w.start, w.until) if time > now),
        )
        self.unreserved = layout.everything & ~_hosts_of(self._current)
        self.zones = {booking.name: booking.hosts for booking in self._current} | {UNRESERVED: self.unreserved}
        """They divide the pool, and each has one hold."""

    def open_to(self, shape: Shape) -> HostSet:
        if (hosts := self._open.get(shape)) is None:
            if len(self._open) == _SHAPES_KEPT:
                self._open.clear()
            hosts = self._open[shape] = self.zone_of(shape) & ~self.in_maintenance
        return hosts

    def zone_of(self, shape: Shape) -> HostSet:
        """Maintenance aside."""
        hosts = self.wanted_by(shape)
        if shape.tier is Tier.RESERVED:
            return hosts & _hosts_of([booking for booking in self._current if booking.serves(shape)])
        return hosts if _may_use_any(shape) or not self._current else hosts & self.unreserved

    def wanted_by(self, shape: Shape) -> HostSet:
        """Whatever its tier."""
        return self._layout.within(shape.queue, shape.hosts, shape.exclude)

    def cutoffs(self, shape: Shape) -> list[Cutoff]:
        """Work that cannot be preempted must not run into a reservation, unless that is its own project's too."""
        if shape.tier is Tier.SPOT or not self._coming:
            return self._coming_maintenance
        return [Cutoff(booking.hosts, booking.start) for booking in self._ahead_of(shape)] + self._coming_maintenance

    def keeping_out(self, shape: Shape, done_at: Millis | None) -> list[Booking]:
        """Those in force that it may not use, and those to come that it would run into."""
        if shape.tier is Tier.SPOT:
            return []
        in_force = [booking for booking in self._current if not booking.serves(shape)]
        return in_force + [each for each in self._ahead_of(shape) if cut_off([Cutoff(each.hosts, each.start)], done_at)]

    def awaited_by(self, shape: Shape) -> list[Booking]:
        """Its own that have not begun."""
        return [booking for booking in self._coming if booking.serves(shape)]

    def _ahead_of(self, shape: Shape) -> list[Booking]:
        own = shape.project if shape.tier is Tier.RESERVED else None
        return [booking for booking in self._coming if booking.project != own]

    def ever_open_to(self, shape: Shape, done_at: Callable[[], Millis | None]) -> HostSet:
        """Now or later, for work that would be done at `done_at` if it started now."""
        hosts = self.wanted_by(shape)
        if shape.tier is Tier.RESERVED:
            return hosts & _hosts_of([booking for booking in self._remaining if booking.serves(shape)])
        if shape.tier is Tier.SPOT or not self._remaining:
            return hosts
        endless = [Cutoff(booking.hosts, booking.start) for booking in self._remaining if booking.until is None]
        return hosts & ~cut_off(endless, done_at())


def _may_use_any(shape: Shape) -> bool:
    """A borrower keeps to hosts on which it can become safe."""
    return shape.tier is Tier.SPOT and not shape.borrows


def _hosts_of(bookings: list[Booking] | list[MaintenanceWindow]) -> HostSet:
    return union(booking.hosts for booking in bookings)
