"""What each host of the pool is to one request."""

from collections.abc import Iterator
from typing import NamedTuple

from sliceq.core.index.layout import HostSet
from sliceq.core.index.shape import shape_of
from sliceq.core.placement.constraint_filter import ConstraintFilter, OtherTags
from sliceq.core.state.windows import alternatives
from sliceq.explain.reasons import Reasons
from sliceq.model.fleet import HostState
from sliceq.model.resource import Resource
from sliceq.model.waiting import Diagnostic


class Group(NamedTuple):
    diagnostic: Diagnostic
    detail: str | None
    hosts: HostSet


def host_groups(reasons: Reasons, resource: Resource) -> list[Group]:
    """Largest first. Each host is in the first group that applies to it."""
    rest, groups = reasons.pool.layout.everything, []
    for group in _candidates(reasons, resource):
        if hosts := group.hosts & rest:
            groups.append(group._replace(hosts=hosts))
            rest ^= hosts
    return sorted(groups, key=lambda group: -group.hosts.bit_count())


def _candidates(reasons: Reasons, resource: Resource) -> Iterator[Group]:
    pool, access, shape = reasons.pool, reasons.access, shape_of(resource)
    for state in (HostState.DOWN, HostState.DRAINING):
        hosts = pool.layout.set_of(host for host, status in reasons.location.hosts.items() if status.state is state)
        yield Group(Diagnostic(state), None, hosts)
    yield Group(Diagnostic.RESERVED, None, ~access.hosts_but_for_holds(resource, shape))
    if shape.constraint:
        loosest = alternatives(shape.constraint, shape.steps)[-1]
        filter_ = ConstraintFilter(loosest, shape, pool.layout, pool.tag_counts, OtherTags.NOW)
        for leaf, hosts in filter_.failures(pool.layout.everything).items():
            yield Group(Diagnostic.CONSTRAINT, str(leaf), hosts)
    smallest = shape.sizes[-1]
    with pool.as_if_unpromised(reasons.claimants()):
        with_room = pool.capacity.with_room(smallest)
    with pool.as_if_unpromised([resource]):
        available = pool.capacity.with_room(smallest) & access.hosts(resource, shape)
    yield Group(Diagnostic.BUSY, None, ~with_room)
    yield Group(Diagnostic.HELD, None, ~available)
    yield Group(Diagnostic.AVAILABLE, None, available)
