"""The one reason for which each request waits, and its place in the queue."""

from collections import Counter
from itertools import takewhile
from typing import NamedTuple

from sliceq.core.index.layout import HostSet
from sliceq.core.index.location import Location
from sliceq.core.index.pool import PoolIndex
from sliceq.core.index.shape import Shape, shape_of
from sliceq.core.policy.limits import Access
from sliceq.core.policy.order import Order
from sliceq.core.policy.victims import VictimSearch
from sliceq.explain.turns import Turns
from sliceq.model.lifecycle import QUEUED, Reason
from sliceq.model.resource import Resource, Tier
from sliceq.model.times import Millis
from sliceq.model.waiting import WaitReason


class Standing(NamedTuple):
    reason: WaitReason
    position: int | None
    """None while it is out of the running."""


class Reasons:
    """For one pool at one instant. Requests of one shape share the work."""

    def __init__(self, location: Location, pool: PoolIndex, now: Millis) -> None:
        self.location = location
        self.pool = pool
        self.now = now
        self.access = Access(location, pool, now)
        self._by_shape: dict[tuple[Shape, HostSet], WaitReason] = {}

    def claimants(self) -> list[Resource]:
        return sorted((self.location.resources[name] for name in self.pool.claimants), key=lambda r: r.first_seq)

    def _hold_owners(self) -> list[Resource]:
        return [self.location.resources[name] for name in sorted(self.pool.holds)]

    def of(self, resource: Resource) -> WaitReason:
        if resource.not_before is not None:
            return WaitReason.BACKOFF if resource.reason is Reason.DRIVER_FAILED else WaitReason.NOT_YET_VALID
        if resource.claim:
            return WaitReason.PREEMPTING
        if not self.access.within_quota(resource):
            return WaitReason.QUOTA
        shape = shape_of(resource)
        key = shape, self.access.hosts_but_for_holds(resource, shape)
        if key not in self._by_shape:
            self._by_shape[key] = self._of_shape(*key)
        return self._by_shape[key]

    def _of_shape(self, shape: Shape, hosts: HostSet) -> WaitReason:
        if self._fits_but_for_others_turns(shape, hosts):
            return WaitReason.BEHIND
        if shape.constraint and self._fits_but_for_others_turns(shape._replace(constraint=None), hosts):
            return WaitReason.CONSTRAINT
        return WaitReason.CAPACITY if self.pool.capacity.free_on(hosts) < sum(shape.sizes) else WaitReason.FRAGMENTED

    def _fits_but_for_others_turns(self, shape: Shape, hosts: HostSet) -> bool:
        pool = self.pool
        with pool.as_if_unpromised(self.claimants()):
            if pool.finder.now(shape, hosts):
                return True
        return pool.may_preempt(shape.tier) and VictimSearch(pool, shape, hosts, self.now).run() is not None

    def idle_chips(self) -> int:
        """Going by the requests that `of` has judged."""
        wanted = 0
        for (_, hosts), reason in self._by_shape.items():
            wanted |= hosts if reason is WaitReason.BEHIND else 0
        return self.pool.capacity.free_on(wanted)

    def queue(self) -> list[str]:
        front, tiers = self._lineup()
        return front + [name for turns in tiers.values() for name in turns.names()]

    def head(self) -> list[Resource]:
        """The first of `queue`, if there is one, without ranking the rest."""
        if front := self.claimants() + self._hold_owners():
            return front[:1]
        for tier in Tier:
            order = Order(self.pool.usage, tier, self.now)
            for shape, lines in self.pool.queue.shapes.items():
                for line in lines.values() if shape.tier is tier else ():
                    order.add(line)
            if first := order.pop():
                return [self.location.resources[first.rank.name]]
        return []

    def place(self, resource: Resource) -> tuple[int | None, int]:
        """Its position in `queue`, and the length of that."""
        front, tiers = self._lineup()
        length = len(front) + sum(map(len, tiers.values()))
        if resource.not_before is not None:
            return None, length
        if resource.name in front:
            return front.index(resource.name) + 1, length
        earlier = sum(len(tiers[tier]) for tier in takewhile(lambda tier: tier is not resource.spec.tier, tiers))
        return len(front) + earlier + tiers[resource.spec.tier].count_before(resource) + 1, length

    def _lineup(self) -> tuple[list[str], dict[Tier, Turns]]:
        """Preemptors and the owners of holds, then each tier in its order."""
        owners = self._hold_owners()
        front = [each.name for each in (*self.claimants(), *owners)]
        return front, {tier: Turns(self.pool, tier, owners) for tier in Tier}


class Overview(NamedTuple):
    standings: dict[str, Standing]
    """Of every waiting request, pool by pool and in order."""
    counts: Counter[tuple[str, WaitReason]]
    """By pool and reason."""
    idle_chips: dict[str, int]
    """In each pool, the free chips that are open to a request which fits, and lacks only its turn."""


def overview(location: Location, now: Millis) -> Overview:
    reasons = {name: Reasons(location, pool, now) for name, pool in location.pools.items()}
    found = {
        name: Standing(each.of(location.resources[name]), position)
        for each in reasons.values()
        for position, name in enumerate(each.queue(), 1)
    }
    for name, resource in location.resources.items():
        if resource.not_before is not None and resource.state in QUEUED:
            found[name] = Standing(reasons[resource.spec.pool].of(resource), None)
    counts = Counter((location.resources[name].spec.pool, standing.reason) for name, standing in found.items())
    return Overview(found, counts, {name: each.idle_chips() for name, each in reasons.items()})


def standings(location: Location, now: Millis) -> dict[str, Standing]:
    return overview(location, now).standings
