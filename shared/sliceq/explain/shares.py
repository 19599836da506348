"""Each pool's tree of shares, as the scheduler sees it."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from sliceq.api.shares import PoolSharesView, ShareView
from sliceq.core.index.location import Location
from sliceq.core.index.owners import is_charged
from sliceq.core.index.pool import PoolIndex
from sliceq.core.index.shape import Shape
from sliceq.core.index.shares import Share
from sliceq.core.policy.lineup import Lineup
from sliceq.core.policy.scheduler import Scheduler
from sliceq.model.causes import Cause
from sliceq.model.fleet import EVERY_OTHER_PROJECT
from sliceq.model.resource import Resource, Tier
from sliceq.model.shares import ShareKind, ShareName, path_of, share_of_usage
from sliceq.model.sizes import Chips
from sliceq.model.times import HOUR, SECOND, Millis, to_datetime

_QUOTAS = (Cause.GROUP_QUOTA, Cause.PROJECT_QUOTA, Cause.OWNER_CHIPS)


def shares(location: Location, now: Millis) -> list[PoolSharesView]:
    return [_Tree(location, pool, now).view() for pool in location.pools.values()]


def _named_or_remembered(location: Location, pool: str) -> Iterator[tuple[ShareName, ...]]:
    """Their paths, from the root down."""
    fleet = location.fleet
    for name in fleet.groups:
        upwards = [name]
        while parent := fleet.groups[upwards[-1]].group:
            upwards.append(parent)
        yield tuple(ShareName(ShareKind.GROUP, each) for each in reversed(upwards))
    remembered = {share_of_usage(id_) for id_ in location.usage if id_.startswith(f"{pool}/")}
    projects = {*(fleet.projects or ()), *(each.name for each in remembered if each.kind is ShareKind.PROJECT)}
    for project in projects - {EVERY_OTHER_PROJECT}:
        yield tuple(each for each in path_of(fleet, project, None) if each.kind is not ShareKind.OWNER)
    yield from (path_of(fleet, each.project, each.name) for each in remembered if each.kind is ShareKind.OWNER)


class _Tree:
    def __init__(self, location: Location, pool: PoolIndex, now: Millis) -> None:
        self._location, self._pool, self._now = location, pool, now
        self._scheduler = Scheduler(location, pool, now)
        self._standings = self._scheduler.standings
        self._queue = {position: name for name, position in Lineup(location, pool, now).positions().items()}
        self._held: dict[Share, dict[Tier, Chips]] = defaultdict(lambda: dict.fromkeys(Tier, 0))
        self._waiting = Counter[Share]()
        self._kept_back = Counter[Share]()
        self._is_at_a_limit: dict[tuple[Share, Shape], bool] = {}
        self._positions: dict[Share, int] = {}
        for resource in location.resources.values():
            if resource.placement and resource.spec.pool == pool.name:
                for share in pool.shares.of(resource).path:
                    self._held[share][resource.tier] += pool.shares.charge_of(resource).quota
        for position, name in self._queue.items():
            is_kept_back = self._waits_for_a_limit(resource := location.resources[name])
            for share in pool.shares.of(resource).path:
                self._waiting[share] += resource.count
                if is_kept_back:
                    self._kept_back[share] += resource.count
                else:
                    self._positions.setdefault(share, position)
        self._children: dict[Share | None, set[Share]] = defaultdict(set)
        for share in (*self._held, *self._waiting, *self._idle()):
            self._children[share.parent].add(share)

    def _waits_for_a_limit(self, resource: Resource) -> bool:
        """As in a pass, the first of a share's like requests stands for them all."""
        shares = self._pool.shares
        if resource.claim or resource.hold is not None or not shares.limits_of(resource, resource.tier):
            return False
        key = shares.of(resource), self._pool.backlog.shape_of(resource)
        if key not in self._is_at_a_limit:
            self._is_at_a_limit[key] = self._scheduler.quota.judge(resource) is not None
        return self._is_at_a_limit[key]

    def _idle(self) -> Iterator[Share]:
        for path in _named_or_remembered(self._location, self._pool.name):
            share = self._pool.shares.root
            for name in path:
                yield (share := self._pool.shares.child(share, name))

    def view(self) -> PoolSharesView:
        first = self._queue[min(self._positions.values())] if self._positions else None
        return PoolSharesView(
            location=self._location.name,
            pool=self._pool.name,
            time=to_datetime(self._now),
            usage_half_life_seconds=self._location.half_life / SECOND,
            next=first,
            next_tier=self._location.resources[first].tier if first else None,
            next_has_hosts=bool(first and is_charged(self._location.resources[first])),
            shares=[*self._views_under(self._pool.shares.root)],
        )

    def _views_under(self, parent: Share) -> Iterator[ShareView]:
        last = len(self._queue) + 1
        for share in sorted(self._children[parent], key=lambda each: (self._positions.get(each, last), each.name)):
            yield self._view_of(share)
            yield from self._views_under(share)

    def _view_of(self, share: Share) -> ShareView:
        assert share.name is not None
        quota = next((limit for limit in share.own_limits if limit.cause in _QUOTAS), None)
        position = self._positions.get(share)
        return ShareView(
            kind=share.name.kind,
            name=share.name.name,
            above=[each.name.name for each in reversed(share.path[1:]) if each.name],
            weight=share.weight,
            quota=quota.most if quota else None,
            spot_quota=next((limit.most for limit in share.own_limits if limit.cause is Cause.SPOT_QUOTA), None),
            charged=self._pool.shares.used(quota) if quota else share.charged[Tier.ON_DEMAND],
            held={tier: self._held[share][tier] for tier in Tier},
            recent_chip_hours={tier: self._standings.recent(share, tier) / HOUR for tier in Tier},
            use={tier: self._standings.use(share, tier) / HOUR for tier in Tier},
            waiting=self._waiting[share],
            waiting_for_limits=self._kept_back[share],
            next=self._queue[position] if position else None,
            position=position,
        )
