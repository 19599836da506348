"""Spot's hold, which binds only other spot, so that wide spot work does not starve."""

from sliceq.core.index.layout import HostSet, numbers_in
from sliceq.core.index.location import Location
from sliceq.core.index.pool import PoolIndex
from sliceq.core.index.shape import Shape
from sliceq.core.placement.constraint_filter import OtherTags
from sliceq.core.placement.result import Packing, placement_of
from sliceq.core.placement.search import Search
from sliceq.core.placement.shortlist import on_best_hosts, shortlists
from sliceq.core.policy.limits import HostLimits
from sliceq.core.policy.quota import Quota
from sliceq.core.policy.verdicts import Hold, Withdraw
from sliceq.model.resource import Resource, Tier, chips_by_host


class SpotHoldRules:
    def __init__(self, location: Location, pool: PoolIndex, limits: HostLimits, quota: Quota, search: Search) -> None:
        self._location = location
        self._pool = pool
        self._limits = limits
        self._quota = quota
        self._search = search

    def vacant(self, priority: int) -> HostSet:
        """Only while something is free, since only then can anything pass a request."""
        pool = self._pool
        can_be_passed = pool.capacity.free_chips or (
            pool.layout.counts_more_than_chips and not all(size.shape.whole_chips for size in pool.backlog.sizes)
        )
        vacant = pool.open_for_a_hold(Tier.SPOT, priority) & ~pool.hosts_on_hold()
        return vacant & pool.capacity.up if can_be_passed and pool.config.backfill else 0

    def could_serve(self, shape: Shape, hosts: HostSet) -> bool:
        return self._without_spot(shape, hosts) is not None

    def offer(self, resource: Resource, shape: Shape) -> Hold | None:
        return self.within(resource, shape, self._pool.open_for_a_hold(Tier.SPOT, shape.priority))

    def within(self, resource: Resource, shape: Shape, hosts: HostSet, shunned: HostSet = 0) -> Hold | None:
        hosts &= self._limits.open_hosts(resource, shape) & ~self._pool.hosts_on_hold()
        if not self._may_have_one(resource, shape, hosts):
            return None
        if hosts & shunned and self.could_serve(shape, hosts & ~shunned):
            hosts &= ~shunned
        return Hold(resource, self._choose_hosts(resource, shape, hosts))

    def could_hold(self, resource: Resource, shape: Shape) -> bool:
        return self._may_have_one(
            resource, shape, self._limits.open_hosts(resource, shape) & ~self._pool.hosts_on_hold()
        )

    def _may_have_one(self, resource: Resource, shape: Shape, hosts: HostSet) -> bool:
        has_none = self._location.resources[resource.name].hold is None
        return has_none and self.could_serve(shape, hosts) and not self._quota.judge(resource)

    def review(self, owner: Resource, shape: Shape) -> Withdraw | None:
        """It is dropped once another tier has or wants its hosts. The pass may then give it anew."""
        hosts = self._pool.spot_holds[owner.name] & self._limits.open_hosts(owner, shape)
        hosts &= ~self._pool.hosts_on_hold()
        return None if hosts and self._without_spot(shape, hosts) and not self._quota.judge(owner) else Withdraw()

    def _without_spot(self, shape: Shape, hosts: HostSet) -> Packing | None:
        return self._search.on(self._pool.occupancy.without_spot(), shape, hosts, OtherTags.AS_NOW).packing

    def _choose_hosts(self, resource: Resource, shape: Shape, hosts: HostSet) -> dict[str, int]:
        pool = self._pool
        emptiest = (host for with_free in reversed(pool.capacity.with_free) for host in numbers_in(with_free & hosts))
        packing = on_best_hosts(
            shortlists(pool.layout, emptiest, hosts, pool.config.hosts_for(shape.whole_chips)),
            lambda host: (pool.occupancy.emptied_at(host), -pool.capacity.free[host], host),
            lambda some: self._without_spot(shape, some),
        )
        assert packing is not None
        return {
            host: len(chips) for host, chips in chips_by_host(placement_of(pool.layout, resource.spec, packing)).items()
        }
