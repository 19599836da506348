"""What the fleet adds to the view of a request: its run limit, and the maintenance that will end it."""

from sliceq.api.views import MaintenanceView, ResourceView, maintenance_view
from sliceq.core.lifecycle.maintenance import is_in_the_way
from sliceq.core.state.timing import run_limit
from sliceq.model.fleet import Fleet
from sliceq.model.maintenance import Calendar
from sliceq.model.resource import Resource, hosts_in
from sliceq.model.times import Millis, to_duration_text

ADDED_FIELDS = {"max_run_duration", "maintenance"}
"""They can change while the request's `seq` stays."""


class Terms:
    def __init__(self, fleet: Fleet) -> None:
        self.pools = fleet.pools
        self.calendar = Calendar(fleet)

    def added_to(self, view: ResourceView, resource: Resource, now: Millis) -> ResourceView:
        pool = self.pools.get(resource.spec.pool)
        limit = run_limit(resource.spec, pool) if pool else resource.spec.max_run
        window = self.maintenance_that_ends(resource, now)
        if view.redacted or not (limit or window):
            return view
        return view.model_copy(update={"max_run_duration": limit and to_duration_text(limit), "maintenance": window})

    def maintenance_that_ends(self, resource: Resource, now: Millis) -> MaintenanceView | None:
        pool = self.pools.get(resource.spec.pool)
        outage = self.calendar.next_on(hosts_in(resource.placement), now) if resource.placement else None
        if pool and outage and is_in_the_way(resource, pool, outage.start, now):
            return maintenance_view(outage, now)
        return None
