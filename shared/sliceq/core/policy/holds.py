"""Holds: hosts are emptied for one request at a time in each zone, so that a large one cannot starve."""

from itertools import islice

from sliceq.core.index.layout import HostSet, host_set, numbers_in
from sliceq.core.index.pool import PoolIndex
from sliceq.core.index.shape import Shape, shape_of
from sliceq.core.lifecycle.decision import Decision
from sliceq.core.placement.shortlist import on_best_hosts, shortlists
from sliceq.core.policy.limits import Access
from sliceq.model.constraint import Scope
from sliceq.model.events import HoldChanged
from sliceq.model.resource import Resource, Tier, chips_by_host

OLDEST_GETS_EVERY = 4


class Holds:
    def __init__(self, decision: Decision, pool: PoolIndex, access: Access) -> None:
        self._decision = decision
        self._pool = pool
        self._access = access

    def unheld_zones(self, but_for: str | None = None) -> HostSet:
        if not (held := self._pool.held_hosts(but_for)):
            return self._pool.layout.everything
        return sum(zone for zone in self._pool.reservations.zones.values() if not zone & held)

    def _holdable(self, resource: Resource, shape: Shape) -> HostSet:
        """The hosts that it may have a hold on; none unless it lacks only free hosts."""
        hosts = self._access.hosts_but_for_holds(resource, shape) & self.unheld_zones(resource.name)
        qualifies = hosts and self._access.once_emptied(shape, hosts) and self._access.within_quota(resource)
        return hosts if qualifies else 0

    def offer(self, resource: Resource, shape: Shape) -> bool:
        """For the first in order that does not fit. Whether a hold was given, to it or to the oldest."""
        if shape.tier is Tier.SPOT or resource.hold is not None or not (holdable := self._holdable(resource, shape)):
            return False
        zone, zone_hosts = next(zone for zone in self._pool.reservations.zones.items() if zone[1] & holdable)
        counter = f"{self._pool.name}/{zone}"
        count = self._decision.location.hold_counts.get(counter)
        if count and (count.given + 1) % OLDEST_GETS_EVERY == 0:
            resource, holdable = self._oldest(shape.tier, zone_hosts) or (resource, holdable)
        hosts = self._choose_hosts(resource, holdable)
        self._decision.note(resource, HoldChanged(resource.uid, hosts, counter))
        return True

    def _oldest(self, tier: Tier, zone: HostSet) -> tuple[Resource, HostSet] | None:
        pool = self._pool
        shapes = [
            shape for shape in pool.queue.shapes if shape.tier is tier and pool.reservations.open_to(shape) & zone
        ]
        lines = [line for shape in shapes for line in pool.queue.shapes[shape].values()]
        for line in sorted(lines, key=lambda line: line.oldest().age):
            resource = self._decision.location.resources[line.oldest().name]
            if resource.hold is None and (holdable := self._holdable(resource, line.shape)):
                return resource, holdable
        return None

    def review(self, owner: Resource) -> Resource:
        """Moves a hold whose hosts will no longer do, or drops it if no others would."""
        shape, held = shape_of(owner), self._pool.holds[owner.name]
        holdable = self._holdable(owner, shape)
        if not holdable:
            return self._decision.note(owner, HoldChanged(owner.uid))
        still_good = held and not held & ~holdable
        if still_good and (shape.constraint is None or self._access.once_emptied(shape, held)):
            return self._trade_up(owner, held, holdable)
        hosts = self._choose_hosts(owner, holdable)
        return owner if hosts == owner.hold else self._decision.note(owner, HoldChanged(owner.uid, hosts))

    def _trade_up(self, owner: Resource, held: HostSet, holdable: HostSet) -> Resource:
        """Once all that is in its way started while the owner was waiting, it swaps busy hosts for idle ones.

        Run times have a long tail, so a large hold would otherwise stand mostly idle behind one long job.
        """
        pool, idle = self._pool, self._pool.capacity.idle
        if held.bit_count() == 1 or not idle & ~held:
            return owner
        busy, blocks = held & ~idle, 0
        while rest := held & ~blocks:
            blocks |= pool.layout.around(next(numbers_in(rest)), Scope.BLOCK)
        spare = idle & blocks & ~held & holdable
        if not spare or any(
            t.since <= owner.spec.arrival for host in numbers_in(busy) for t in pool.occupancy.on(host)
        ):
            return owner
        hosts = self._choose_hosts(owner, held | spare)
        is_better = (pool.layout.set_of(hosts) & ~idle).bit_count() < busy.bit_count()
        return self._decision.note(owner, HoldChanged(owner.uid, hosts)) if is_better else owner

    def _choose_hosts(self, resource: Resource, holdable: HostSet) -> dict[str, int]:
        shape = self._access.once_emptied(shape_of(resource), holdable)
        if shape is None:  # the search is bounded, so more hosts do not always do where fewer did
            return resource.hold or {}
        return soonest_hosts(self._pool, resource, shape, holdable)


def soonest_hosts(pool: PoolIndex, resource: Resource, shape: Shape, holdable: HostSet) -> dict[str, int]:
    """Those that should be empty soonest, with the chips needed of each. Emptied, `holdable` must meet the shape."""
    occupancy = pool.occupancy
    needed = pool.config.hosts_for(sum(shape.sizes))
    very_best = host_set(islice(occupancy.soonest_empty(), needed))
    packing = pool.finder.once_emptied(shape, very_best & holdable) or on_best_hosts(
        shortlists(pool.layout, occupancy.soonest_empty(), holdable, needed),
        occupancy.readiness,
        lambda hosts: pool.finder.once_emptied(shape, hosts),
    )
    assert packing is not None
    return {host: len(chips) for host, chips in chips_by_host(pool.placement(resource.spec, packing)).items()}
