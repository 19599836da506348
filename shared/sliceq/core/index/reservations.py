"""Which hosts of a pool each tier may use, as reservations begin and end."""

from collections.abc import Callable
from typing import NamedTuple

from sliceq.core.index.layout import HostSet, Layout
from sliceq.core.index.shape import Shape
from sliceq.model.fleet import Fleet
from sliceq.model.resource import Tier
from sliceq.model.times import Millis, earliest, from_rfc3339

UNRESERVED = ""
"""The name of the zone that is in no reservation."""


class Cutoff(NamedTuple):
    """Hosts that work may use only if it is done by `time`; with no time, not at all."""

    hosts: HostSet
    time: Millis | None


def cut_off(cutoffs: list[Cutoff], done_at: Millis | None) -> HostSet:
    hosts = 0
    for cutoff in cutoffs:
        if done_at is None or cutoff.time is None or done_at > cutoff.time:
            hosts |= cutoff.hosts
    return hosts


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

    def __init__(self, fleet: Fleet, layout: Layout, now: Millis) -> None:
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
            if (hosts := layout.set_of(r.hosts))
        ]
        self._everything = layout.everything
        self._remaining = [booking for booking in bookings if booking.until is None or now < booking.until]
        self._current = [booking for booking in bookings if booking.is_in_force]
        self._coming = [booking for booking in self._remaining if now < booking.start]
        self.next_change = earliest(*(b.until for b in self._current), *(b.start for b in self._coming))
        self.unreserved = layout.everything & ~_hosts_of(self._current)
        self.zones = {booking.name: booking.hosts for booking in self._current} | {UNRESERVED: self.unreserved}
        """They divide the pool, and each has one hold."""

    def open_to(self, shape: Shape) -> HostSet:
        if shape.tier is Tier.RESERVED:
            return _hosts_of([booking for booking in self._current if booking.serves(shape)])
        return self._everything if shape.tier is Tier.SPOT else self.unreserved

    def cutoffs(self, shape: Shape) -> list[Cutoff]:
        """Work that cannot be preempted must not run into a reservation, unless that is its own project's too."""
        if shape.tier is Tier.SPOT or not self._coming:
            return []
        return [Cutoff(booking.hosts, booking.start) for booking in self._ahead_of(shape)]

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
        if shape.tier is Tier.RESERVED:
            return _hosts_of([booking for booking in self._remaining if booking.serves(shape)])
        if shape.tier is Tier.SPOT or not self._remaining:
            return self._everything
        endless = [Cutoff(booking.hosts, booking.start) for booking in self._remaining if booking.until is None]
        return self._everything & ~cut_off(endless, done_at())


def _hosts_of(bookings: list[Booking]) -> HostSet:
    hosts = 0
    for booking in bookings:
        hosts |= booking.hosts
    return hosts
