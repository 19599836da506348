"""Which hosts a request may have at this moment, whether or not they are free."""

from typing import NamedTuple

from sliceq.core.index.layout import HostSet
from sliceq.core.index.location import Location
from sliceq.core.index.occupancy import NEVER
from sliceq.core.index.pool import PoolIndex, TagZones
from sliceq.core.index.reservations import Booking, Cutoff, cut_off
from sliceq.core.index.shape import Shape, tests_of_others
from sliceq.core.state.timing import driver_times, free_again, known_end
from sliceq.model.resource import Resource, Tier
from sliceq.model.times import Millis, from_seconds


class Hosts(NamedTuple):
    open: HostSet
    """UP, and not reserved for others while it would run."""
    allowed: HostSet
    """Those of `open` that are not kept for another waiting request."""


class HostLimits:
    def __init__(self, location: Location, pool: PoolIndex, now: Millis) -> None:
        self._resources = location.resources
        self._pool = pool
        self._now = now
        self._hold_starts: dict[tuple[str, HostSet], Millis | None] = {}

    def to_start(self, resource: Resource, shape: Shape) -> Hosts:
        return self._hosts(resource, shape, 0, self._kept_from_tags(resource, any_change=False))

    def to_preempt(self, resource: Resource, shape: Shape) -> Hosts:
        return self._hosts(resource, shape, self.preemption_time(), self._kept_from_tags(resource, any_change=True))

    def open_hosts(self, resource: Resource, shape: Shape, delay: Millis = 0) -> HostSet:
        reservations = self._pool.reservations
        hosts = reservations.open_to(shape) & self._pool.capacity.up
        return self._less(hosts, reservations.cutoffs(shape), resource, delay)

    def reservations_in_the_way(self, resource: Resource, shape: Shape) -> list[Booking]:
        """Its own that have not begun, and others' whose hosts it would otherwise be free to use."""
        reservations = self._pool.reservations
        others = reservations.keeping_out(shape, free_again(resource.spec, self._pool.config, self._now))
        if shape.tier is Tier.RESERVED:
            others = [each for each in others if each.hosts & reservations.open_to(shape)]
        return reservations.awaited_by(shape) + others

    def cutoffs(self, shape: Shape) -> list[Cutoff]:
        """Coming reservations, and holds. Neither binds spot work."""
        return self._pool.reservations.cutoffs(shape) + self._holds_of_others(shape, None)

    def preemption_time(self) -> Millis:
        return from_seconds(self._pool.config.notice_seconds) + driver_times(self._pool.config.driver)[1]

    def hold_start(self, owner: str) -> Millis | None:
        """When the owner's hosts are ready at the latest, if the limits in its way are known."""
        key = owner, self._pool.holds[owner]
        if key not in self._hold_starts:
            numbers, resource = self._pool.layout.numbers, self._resources[owner]
            start = 0
            for carrier in self.carriers_in_the_way(resource):
                start = max(start, known_end(carrier, self._pool.config) or NEVER)
            for host, chips in (resource.hold or {}).items():
                if (start := max(start, self._pool.occupancy.room_at(numbers[host], chips))) == NEVER:
                    break
            self._hold_starts[key] = None if start == NEVER else start
        return self._hold_starts[key]

    def carriers_in_the_way(self, owner: Resource) -> list[Resource]:
        """The work around a hold that has tags which its owner shuns."""
        pool, zones = self._pool, self._pool.hold_tag_zones.get(owner.name)
        if not zones:
            return []
        return [
            self._resources[carrier.name]
            for part, target in tests_of_others(owner.spec.constraint)
            if part.max is not None
            for carrier in pool.tag_counts.carriers(target, owner.project)
            if zones[target.tag] & pool.layout.set_of(each.host for each in carrier.placement)
        ]

    def _hosts(self, resource: Resource, shape: Shape, delay: Millis, kept: HostSet) -> Hosts:
        hosts = self.open_hosts(resource, shape, delay)
        allowed = self._less(hosts, self._holds_of_others(shape, resource.name), resource, delay)
        return Hosts(hosts, allowed & ~kept if kept else allowed)

    def _holds_of_others(self, shape: Shape, asker: str | None) -> list[Cutoff]:
        pool = self._pool
        if shape.tier is Tier.SPOT or not pool.holds:
            return []
        others = ((owner, hosts) for owner, hosts in pool.holds.items() if owner != asker)
        return [Cutoff(hosts, self.hold_start(owner) if pool.config.backfill else None) for owner, hosts in others]

    def _less(self, hosts: HostSet, cutoffs: list[Cutoff], resource: Resource, delay: Millis) -> HostSet:
        if not cutoffs:
            return hosts
        return hosts & ~cut_off(cutoffs, free_again(resource.spec, self._pool.config, self._now + delay))

    def _kept_from_tags(self, asker: Resource, any_change: bool) -> HostSet:
        """Where its tags would be in the way of another's hold or claim. A victim's tags can break a claim too."""
        pool, tags = self._pool, asker.spec.tags
        if not (pool.claim_tag_zones or pool.hold_tag_zones):
            return 0
        own = pool.holds.get(asker.name, 0)
        for_claims = _zones(pool.claim_tag_zones, asker, None if any_change else tags)
        # A hold's start is promised too, and came first; unless its owner depends on others' tags itself.
        promised = 0 if tests_of_others(asker.spec.constraint) else own
        return for_claims & ~promised | _zones(pool.hold_tag_zones, asker, tags) & ~own


def _zones(zones_of: dict[str, TagZones], asker: Resource, tags: tuple[str, ...] | None) -> HostSet:
    """Other requests' zones for these tags, or for any."""
    found = 0
    for name, zones in zones_of.items():
        for tag, hosts in zones.items():
            if name != asker.name and (tags is None or tag in tags):
                found |= hosts
    return found
