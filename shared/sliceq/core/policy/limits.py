"""Which hosts a request may have at this moment, whether or not they are free."""

from typing import NamedTuple

from sliceq.core.index.layout import HostSet, Layout, numbers_in
from sliceq.core.index.location import Location
from sliceq.core.index.needs import Need, needs_of, plain_need
from sliceq.core.index.occupancy import NEVER
from sliceq.core.index.pool import PoolIndex, TagZones
from sliceq.core.index.reservations import Booking, Cutoff, MaintenanceWindow, cut_off
from sliceq.core.index.shape import Shape, tests_of_others
from sliceq.core.state.timing import driver_times, free_again, known_end, safe_for, time_to_stop
from sliceq.model.resource import Resource, Tier
from sliceq.model.times import Millis, from_seconds


class Hosts(NamedTuple):
    open: HostSet
    """UP, and neither reserved for others nor in maintenance while it would run."""
    allowed: HostSet
    """Those of `open` that are not kept for another waiting request."""


class HostLimits:
    def __init__(self, location: Location, pool: PoolIndex, now: Millis) -> None:
        self._resources = location.resources
        self._pool = pool
        self.now = now

    def to_start(self, resource: Resource, shape: Shape) -> Hosts:
        return self._hosts(resource, shape, 0, self._kept_from_tags(resource, any_change=False))

    def to_preempt(self, resource: Resource, shape: Shape) -> Hosts:
        return self._hosts(resource, shape, self.preemption_time(), self._kept_from_tags(resource, any_change=True))

    def open_hosts(self, resource: Resource, shape: Shape, delay: Millis = 0) -> HostSet:
        reservations = self._pool.reservations
        hosts = reservations.open_to(shape) & self._pool.capacity.up
        return self._less(hosts, reservations.cutoffs(shape), resource, delay)

    def reservations_in_the_way(self, resource: Resource, shape: Shape, delay: Millis = 0) -> list[Booking]:
        """Its own that have not begun, and others' whose hosts it would otherwise be free to use."""
        reservations = self._pool.reservations
        others = reservations.keeping_out(shape, free_again(resource.spec, self._pool.config, self.now + delay))
        usable = reservations.open_to(shape) if shape.tier is Tier.RESERVED else reservations.wanted_by(shape)
        return reservations.awaited_by(shape) + [each for each in others if each.hosts & usable]

    def cutoffs(self, shape: Shape) -> list[Cutoff]:
        """Coming reservations and maintenance, and holds."""
        return self._pool.reservations.cutoffs(shape) + self._holds_of_others(shape, None, 0)

    def preemption_time(self) -> Millis:
        return self._pool.preemption_time

    def maintenance_in_the_way(self, resource: Resource, shape: Shape, delay: Millis = 0) -> list[MaintenanceWindow]:
        """The windows that keep it from hosts of its zone."""
        zone = self._pool.reservations.zone_of(shape)
        return [
            window
            for window in self._pool.reservations.maintenance
            if window.hosts & zone
            and not self._less(window.hosts, [Cutoff(window.hosts, window.start, preempts=True)], resource, delay)
        ]

    def hold_start(self, owner: str) -> Millis | None:
        """When the owner's hosts are ready at the latest, if the limits in its way are known."""
        if hosts := self._pool.spot_holds.get(owner):
            emptied = max(map(self._pool.occupancy.emptied_at, numbers_in(hosts)))
            return None if emptied == NEVER else emptied
        pool = self._pool
        if (start := pool.hold_starts.get(owner)) is None:
            resource = self._resources[owner]
            start = pool.hold_starts[owner] = self.room_at(resource, resource.hold or {}, but_for_unknown=False)
        for carrier in self.carriers_in_the_way(self._resources[owner]) if pool.hold_tag_zones else ():
            start = max(start, known_end(carrier, pool.config) or NEVER)
        return None if start == NEVER else start

    def room_at(self, resource: Resource, hold: dict[str, int], but_for_unknown: bool) -> Millis:
        """When all of these hosts are known to have room for it."""
        pool, needs, latest = self._pool, needs_of(resource), 0
        for host, chips in hold.items():
            end = pool.occupancy.room_at(pool.layout.numbers[host], needs_on_hold(needs, chips, pool.layout))
            if end == NEVER and not but_for_unknown:
                return NEVER
            latest = latest if end == NEVER else max(latest, end)
        return latest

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
        has_holds = self._pool.holds or self._pool.spot_holds
        slack = delay + time_to_stop(resource.spec, self._pool.config) if has_holds else 0
        allowed = self._less(hosts, self._holds_of_others(shape, resource.name, slack), resource, delay)
        return Hosts(hosts, allowed & ~kept if kept else allowed)

    def _holds_of_others(self, shape: Shape, asker: str | None, slack: Millis) -> list[Cutoff]:
        """Spot work is bound by other tiers' holds only for as long as it cannot be preempted."""
        pool = self._pool
        wanted = pool.layout.of_queue(shape.queue)
        own_tier = [each for each in pool.holds_that_bind(shape.tier, shape.priority) if each[1] & wanted]
        cutoffs = [Cutoff(hosts, self._lent_until(owner, slack)) for owner, hosts in own_tier if owner != asker]
        for owner, hosts in pool.holds.items() if shape.tier is Tier.SPOT and pool.config.min_run_seconds else ():
            until = self._lent_until(owner, slack)
            cutoffs.append(Cutoff(hosts, until and until + self.preemption_time(), preempts=True))
        return cutoffs

    def _lent_until(self, owner: str, slack: Millis) -> Millis | None:
        """While its start is not known, a hold goes on serving short work, or it would freeze its hosts."""
        config = self._pool.config
        if not config.backfill:
            return None
        if (start := self.hold_start(owner)) is not None or not config.lend_seconds:
            return start
        return self.now + from_seconds(config.lend_seconds) + sum(driver_times(config.driver)) + slack

    def _less(self, hosts: HostSet, cutoffs: list[Cutoff], resource: Resource, delay: Millis) -> HostSet:
        if not cutoffs:
            return hosts
        config, placed_at = self._pool.config, self.now + delay
        safe = safe_for(resource, config)
        preempted_at = (
            None if safe is None else placed_at + driver_times(config.driver)[0] + safe + self.preemption_time()
        )
        return hosts & ~cut_off(cutoffs, free_again(resource.spec, config, placed_at), preempted_at)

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


def needs_on_hold(needs: tuple[Need, ...], chips: int, layout: Layout) -> tuple[Need, ...] | None:
    """What a hold for so many chips of a host waits for there. None is the whole host.

    A hold does not say which of several unlike nodes is where, so it waits for all of the host.
    """
    if all(need.is_plain for need in needs):
        return None if chips == layout.chips_per_host else (plain_need(chips),)
    return needs if len(needs) == 1 else None


def _zones(zones_of: dict[str, TagZones], asker: Resource, tags: tuple[str, ...] | None) -> HostSet:
    """Other requests' zones for these tags, or for any."""
    found = 0
    for name, zones in zones_of.items():
        for tag, hosts in zones.items():
            if name != asker.name and (tags is None or tag in tags):
                found |= hosts
    return found
