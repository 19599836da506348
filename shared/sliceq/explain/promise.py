"""The `latest` start. It is a promise, so wherever something unknown could delay it, there is none."""

from sliceq.core.index.layout import numbers_in
from sliceq.core.index.occupancy import NEVER, footprint
from sliceq.core.index.shape import shape_of, tests_of_others
from sliceq.core.policy.limits import Access
from sliceq.core.state.timing import expiry
from sliceq.core.state.windows import counts_opportunities
from sliceq.explain.reasons import Reasons
from sliceq.model.fleet import CommandDriver
from sliceq.model.resource import Resource
from sliceq.model.times import Millis, earliest


def latest_start(reasons: Reasons, resource: Resource) -> Millis | None:
    pool, shape = reasons.pool, shape_of(resource)
    hosts = pool.layout.set_of(resource.hold or (member.host for member in footprint(resource)))
    drivers = [
        pool.config.driver,
        *(occupant.driver for host in numbers_in(hosts) for occupant in pool.occupancy.on(host)),
    ]
    if (
        not hosts
        or any(isinstance(driver, CommandDriver) for driver in drivers)
        or tests_of_others(shape.constraint)
        or (resource.hold and counts_opportunities(shape.constraint, shape.steps))
    ):
        return None
    latest = max(reasons.now, resource.claim.start) if resource.claim else _after_hold(reasons, resource)
    if latest >= (earliest(expiry(resource), reasons.location.next_reservation_change) or NEVER):
        return None
    still_open = Access(reasons.location, pool, latest).hosts_but_for_holds(resource, shape)
    return None if hosts & ~still_open else latest


def _after_hold(reasons: Reasons, owner: Resource) -> Millis:
    held, access = reasons.pool.holds[owner.name], reasons.access
    if held.bit_count() == 1:
        ready = access.hold_start(owner.name)
    else:  # a hold of several hosts may swap some, and then need more of the others
        ready = max(reasons.pool.occupancy.readiness(host)[0] for host in numbers_in(held))
    # Spot work may come to its hosts at any time, and gets its notice.
    return NEVER if ready is None else max(reasons.now, ready) + access.preemption_time()
