"""What the fleet adds to the view of a request: its run limit, its size, and the maintenance that will end it."""

from functools import cached_property

from sliceq.api.views import MaintenanceView, ResourceView, maintenance_view
from sliceq.core.lifecycle.maintenance import is_in_the_way
from sliceq.core.state.timing import run_limit
from sliceq.model.fleet import Fleet
from sliceq.model.host_sizes import HostSizes
from sliceq.model.maintenance import Calendar
from sliceq.model.resource import Resource, hosts_in
from sliceq.model.sizes import ALL, UNNAMED, Resources
from sliceq.model.times import Millis, to_duration_text

ADDED_FIELDS = {"max_run_duration", "maintenance", "cores", "memory_mib"}
"""They can change while the request's `seq` stays."""


def _total(amounts: list[int | None]) -> int | None:
    return None if None in amounts or ALL in amounts else sum(filter(None, amounts))


class Terms:
    def __init__(self, fleet: Fleet) -> None:
        self.fleet = fleet
        self.pools = fleet.pools
        self.calendar = Calendar(fleet)

    @cached_property
    def host_sizes(self) -> HostSizes:
        return HostSizes(self.fleet)

    def in_all(self, resource: Resource) -> Resources:
        """The cores and memory that it holds, or else that it names. None where that depends on its hosts."""
        if placement := resource.placement:
            return Resources(_total([each.cores for each in placement]), _total([m.memory_mib for m in placement]))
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
