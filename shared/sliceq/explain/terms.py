"""What the fleet adds to the view of a request: its run limit, its size, and the maintenance that will end it."""

from functools import cached_property

from sliceq.api.views import MaintenanceView, ResourceView, maintenance_view
from sliceq.core.lifecycle.maintenance import is_in_the_way
from sliceq.core.state.timing import run_limit
from sliceq.model.fleet import Fleet
from sliceq.model.host_sizes import HostSizes
from sliceq.model.lifecycle import OVER, QUEUED, State
from sliceq.model.maintenance import Calendar
from sliceq.model.resource import Resource, granted_in, hosts_in
from sliceq.model.sizes import ALL, UNNAMED, Resources
from sliceq.model.times import Millis, to_duration_text

ADDED_FIELDS = {"max_run_duration", "maintenance", "cores", "memory_mib"}
"""They can change while the request's `seq` stays."""


def _total(amounts: list[int | None]) -> int | None:
    return None if None in amounts or ALL in amounts else sum(filter(None, amounts))


def start_of(resource: Resource) -> Millis | None:
    """None if it has not started since it last queued."""
    for step in reversed(resource.history):
        if step.state in (State.ACTIVE, State.PROVISIONING):
            return step.time
        if step.state in QUEUED:
            break
    return None


def last_granted(resource: Resource) -> Resources | None:
    """What it had when it ended, if it was running then and its record says."""
    if resource.state not in OVER or not resource.ran_on or start_of(resource) is None:
        return None
    last = resource.ran_on[-1]
    return Resources(last.cores, last.memory_mib) if last.cores or last.memory_mib else None


class Terms:
    def __init__(self, fleet: Fleet) -> None:
        self.fleet = fleet
        self.pools = fleet.pools
        self.calendar = Calendar(fleet)

    @cached_property
    def host_sizes(self) -> HostSizes:
        return HostSizes(self.fleet)

    def in_all(self, resource: Resource) -> Resources:
        """The cores and memory that it holds or ended with, or else that it names. None where hosts decide that."""
        if resource.placement:
            return granted_in(resource.placement)
        if granted := last_granted(resource):
            return granted
        nodes, pool = resource.spec.nodes, self.pools.get(resource.spec.pool)
        if pool is None or not any(node.resources for node in nodes):
            return UNNAMED
        named = [node.resources or UNNAMED for node in nodes for _ in range(pool.hosts_for(node.chips))]
        return Resources(_total([each.cores for each in named]), _total([each.memory_mib for each in named]))

    def added_to(self, view: ResourceView, resource: Resource, now: Millis) -> ResourceView:
        pool = self.pools.get(resource.spec.pool)
        limit = run_limit(resource.spec, pool) if pool else resource.spec.max_run
        window = self.maintenance_that_ends(resource, now)
        size = self.in_all(resource)
        added: dict[str, object] = {"cores": size.cores, "memory_mib": size.memory_mib}
        if not view.redacted:
            added |= {"max_run_duration": limit and to_duration_text(limit), "maintenance": window}
        return view.model_copy(update=added) if any(added.values()) else view

    def maintenance_that_ends(self, resource: Resource, now: Millis) -> MaintenanceView | None:
        pool = self.pools.get(resource.spec.pool)
        outage = self.calendar.next_on(hosts_in(resource.placement), now) if resource.placement else None
        if pool and outage and is_in_the_way(resource, pool, outage.start, now):
            return maintenance_view(outage, now)
        return None
