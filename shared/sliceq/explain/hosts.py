"""What each host of the pool is to one request."""

from collections.abc import Iterator
from typing import NamedTuple

from sliceq.core.index.layout import HostSet
from sliceq.core.index.shape import loosest_as_written
from sliceq.core.placement.constraint_filter import ConstraintFilter, OtherTags
from sliceq.core.policy.scheduler import Scheduler
from sliceq.model.causes import Cause
from sliceq.model.fleet import HostState
from sliceq.model.resource import Resource
from sliceq.model.waiting import Diagnostic


class HostGroup(NamedTuple):
    diagnostic: Diagnostic
    detail: str | None
    hosts: HostSet


def host_groups(scheduler: Scheduler, resource: Resource) -> list[HostGroup]:
    """Largest first. Each host is in the first group that applies to it."""
    rest, groups = scheduler.pool.layout.everything, []
    for group in _candidates(scheduler, resource):
        if hosts := group.hosts & rest:
            groups.append(group._replace(hosts=hosts))
            rest ^= hosts
    return sorted(groups, key=lambda group: -group.hosts.bit_count())


def _candidates(scheduler: Scheduler, resource: Resource) -> Iterator[HostGroup]:
    pool, shape = scheduler.pool, scheduler.pool.backlog.shape_of(resource)
    out_of_service: dict[tuple[HostState, str | None], list[str]] = {}
    for host, status in sorted(scheduler.location.hosts.items()):
        cause = status.cause if status.automatic or status.cause == Cause.START_FAILED else None
        out_of_service.setdefault((status.state, cause), []).append(host)
    for (state, cause), names in out_of_service.items():
        yield HostGroup(Diagnostic(state), cause, pool.layout.set_of(names))
    yield HostGroup(Diagnostic.DRAINING, "drained chips", ~pool.empty.with_room(shape.sizes[-1]))
    for window in scheduler.limits.maintenance_in_the_way(resource, shape):
        yield HostGroup(Diagnostic.RESERVED, f"maintenance {window.name}", window.hosts)
    open_hosts, allowed = scheduler.limits.to_start(resource, shape)
    for booking in scheduler.limits.reservations_in_the_way(resource, shape):
        yield HostGroup(Diagnostic.RESERVED, booking.name, booking.hosts & ~open_hosts)
    yield HostGroup(Diagnostic.RESERVED, None, ~open_hosts)
    if shape.constraints:
        written = loosest_as_written(resource)
        host_filter = ConstraintFilter(written.constraints[0], written, pool.layout, pool.tag_counts, OtherTags.AS_NOW)
        for leaf, hosts in host_filter.failures(pool.layout.everything).items():
            yield HostGroup(Diagnostic.CONSTRAINT, str(leaf), hosts)
    smallest = shape.sizes[-1]
    with pool.without_claim_of(resource):
        available = pool.capacity.with_room(smallest) & allowed
    unclaimed = pool.occupancy.without_claims() if pool.claims.claimants else pool.capacity
    yield HostGroup(Diagnostic.BUSY, None, ~unclaimed.with_room(smallest))
    yield HostGroup(Diagnostic.HELD, None, ~available)
    yield HostGroup(Diagnostic.AVAILABLE, None, available)
