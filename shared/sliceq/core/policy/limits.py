"""What a request may have at this moment, whether or not it is free: which hosts, and how much quota."""

from sliceq.core.index.layout import HostSet
from sliceq.core.index.location import Location
from sliceq.core.index.occupancy import NEVER
from sliceq.core.index.pool import PoolIndex
from sliceq.core.index.queue import Line, rank_of
from sliceq.core.index.reservations import Cutoff, cut_off
from sliceq.core.index.shape import Shape
from sliceq.core.index.usage import is_charged
from sliceq.core.state.timing import driver_times, free_again
from sliceq.core.state.windows import counts_opportunities
from sliceq.model.resource import Resource, Tier
from sliceq.model.times import Millis, from_seconds


class Access:
    def __init__(self, location: Location, pool: PoolIndex, now: Millis) -> None:
        self._resources = location.resources
        self._pool = pool
        self._now = now
        self._hold_starts: dict[tuple[str, HostSet], Millis | None] = {}

    def hold_start(self, owner: str) -> Millis | None:
        """When the owner's hosts are ready at the latest, if the limits in its way are known."""
        key = owner, self._pool.holds[owner]
        if key not in self._hold_starts:
            numbers, start = self._pool.layout.numbers, 0
            for host, chips in (self._resources[owner].hold or {}).items():
                if (start := max(start, self._pool.occupancy.room_at(numbers[host], chips))) == NEVER:
                    break
            self._hold_starts[key] = None if start == NEVER else start
        return self._hold_starts[key]

    def cutoffs(self, shape: Shape, asker: str | None = None) -> list[Cutoff]:
        """Coming reservations, and other requests' holds. Neither binds spot work."""
        pool = self._pool
        cutoffs = pool.reservations.cutoffs(shape)
        if shape.tier is not Tier.SPOT:
            for owner, hosts in pool.holds.items():
                if owner != asker:
                    cutoffs.append(Cutoff(hosts, self.hold_start(owner) if pool.config.backfill else None))
        return cutoffs

    def hosts(self, resource: Resource, shape: Shape) -> HostSet:
        """Where it may start now."""
        hosts = self._within(self.cutoffs(shape, resource.name), resource, shape, 0)
        return hosts & ~self._guarded(resource, resource.spec.tags) if resource.spec.tags else hosts

    def hosts_to_preempt_on(self, resource: Resource, shape: Shape) -> HostSet:
        hosts = self._within(self.cutoffs(shape, resource.name), resource, shape, self.preemption_time())
        return hosts & ~self._guarded(resource, None)

    def preemption_time(self) -> Millis:
        return from_seconds(self._pool.config.notice_seconds) + driver_times(self._pool.config.driver)[1]

    def _guarded(self, asker: Resource, tags: tuple[str, ...] | None) -> HostSet:
        """Where a change in these tags, or in any, could break another's claim, which would then preempt again."""
        guarded = 0
        for claimant, guard in self._pool.guards.items():
            for tag, hosts in guard.items():
                if claimant != asker.name and (tags is None or tag in tags):
                    guarded |= hosts
        return guarded & ~self._pool.holds.get(asker.name, 0)  # a hold's start is promised too, and came first

    def hosts_but_for_holds(self, resource: Resource, shape: Shape) -> HostSet:
        return self._within(self._pool.reservations.cutoffs(shape), resource, shape, 0)

    def _within(self, cutoffs: list[Cutoff], resource: Resource, shape: Shape, delay: Millis) -> HostSet:
        hosts = self._pool.reservations.open_to(shape) & self._pool.capacity.up
        if not cutoffs:
            return hosts
        return hosts & ~cut_off(cutoffs, free_again(resource.spec, self._pool.config, self._now + delay))

    def once_emptied(self, shape: Shape, hosts: HostSet) -> Shape | None:
        """The shape that these hosts could meet if they were empty; None if it lacks more than free hosts."""
        if self._pool.finder.could_once_emptied(shape, hosts):
            return shape
        # It gets no opportunities to miss, and so never relaxes, unless room is made for it.
        if counts_opportunities(shape.constraint, shape.steps):
            return shape.relaxed() if self._pool.finder.could_once_emptied(shape.relaxed(), hosts) else None
        return None

    def within_quota(self, resource: Resource) -> bool:
        usage, project, tier = self._pool.usage, resource.project, resource.spec.tier
        quota = usage.quota(project, tier)
        if quota is None:
            return True
        if is_charged(resource):
            return usage.used(project, tier) <= quota
        left = quota - usage.used(project, tier) - resource.spec.chips
        if left < 0:
            return False
        rank, lines = rank_of(resource), self._pool.queue.of_project[project].values()
        ahead = (line for line in lines if line.shape.tier is tier and line.chips > left and line.ranks[0] < rank)
        return not any(self._is_owed_quota(line, quota) for line in ahead)

    def _is_owed_quota(self, line: Line, quota: int) -> bool:
        """Once only requests that overtook it stand between a request and its quota, no more may."""
        first = self._resources[line.ranks[0].name]
        charges = self._pool.usage.charges(line.project, line.shape.tier)
        return (
            not is_charged(first)
            and line.chips + sum(chips for seq, chips in charges if seq < first.first_seq) <= quota
            and self.once_emptied(line.shape, self.hosts_but_for_holds(first, line.shape)) is not None
        )
