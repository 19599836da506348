"""By when work must be gone from its hosts, so that what others were promised holds."""

from collections.abc import Iterator
from typing import NamedTuple

from sliceq.core.index.occupancy import footprint
from sliceq.core.index.shape import final_shape_of, priority_of
from sliceq.core.policy.scheduler import Scheduler
from sliceq.core.state.timing import safe_for
from sliceq.model.resource import Resource, Tier
from sliceq.model.times import Millis


class Promise(NamedTuple):
    time: Millis
    what: str


def latest_end(scheduler: Scheduler, resource: Resource) -> Promise | None:
    return None if resource.tier is Tier.SPOT else min(_promises(scheduler, resource), default=None)


def _promises(scheduler: Scheduler, resource: Resource) -> Iterator[Promise]:
    pool = scheduler.pool
    hosts = pool.layout.set_of(part.host for part in footprint(resource))
    for booking in pool.reservations.keeping_out(final_shape_of(resource), None):
        if booking.hosts & hosts:
            yield Promise(booking.start, f"reservation {booking.name}")
    for window in pool.reservations.maintenance if safe_for(resource, pool.config) is None else ():
        if window.hosts & hosts:
            yield Promise(window.start, f"maintenance {window.name}")
    for owner, on_hold in pool.holds.items():
        waiting = scheduler.location.resources[owner].spec
        is_lower = priority_of(waiting) < priority_of(resource.spec)
        if (
            is_lower
            or not on_hold & hosts
            or (waiting.task and resource.spec.task and waiting.task.array == resource.spec.task.array)
        ):
            continue
        start = scheduler.limits.hold_start(owner)
        if start is None and resource.since > waiting.arrival:
            start = scheduler.now + scheduler.limits.lending_time(owner)  # it may have been lent its chips
        if start is not None:
            yield Promise(start, "the start of a request for which its hosts are on hold")
