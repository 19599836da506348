"""Whether every quota on a request's path has room for it, and its owner's limits too."""

from itertools import islice, takewhile

from msgspec.structs import replace

from sliceq.core.index.backlog import TIERS, Size
from sliceq.core.index.line import Line, rank_of
from sliceq.core.index.location import Location
from sliceq.core.index.owners import is_charged
from sliceq.core.index.pool import PoolIndex
from sliceq.core.index.shape import priority_of
from sliceq.core.index.shares import Limit
from sliceq.core.placement.search import Search
from sliceq.core.policy.limits import HostLimits
from sliceq.core.policy.order import Standings
from sliceq.core.policy.verdicts import Wait
from sliceq.model.causes import Cause
from sliceq.model.resource import Resource, Tier
from sliceq.model.sizes import Chips
from sliceq.model.waiting import WaitReason

_LINES_OF_A_SIZE = 16
_GROUPS_AHEAD = 256
"""How many are asked whether they are owed the quota."""


def _is_for_a_quota(wait: Wait | None) -> bool:
    return wait is not None and wait.limit is not None and wait.limit.tiers == (Tier.ON_DEMAND,)


class Quota:
    def __init__(
        self, location: Location, pool: PoolIndex, limits: HostLimits, search: Search, standings: Standings
    ) -> None:
        self._resources = location.resources
        self._shares = pool.shares
        self._limits = limits
        self._search = search
        self._standings = standings

    def judge(self, resource: Resource) -> Wait | None:
        """A request borrows only what an on-demand quota keeps from it."""
        if resource.borrowing:
            own = self._on_demand(resource)
            if not _is_for_a_quota(own):
                return own or Wait(WaitReason.QUOTA)
        if not (limits := self._shares.limits_of(resource, resource.tier)):
            return None
        if full := next((limit for limit in limits if self._left(limit, resource) < 0), None):
            return Wait(WaitReason.QUOTA, full.cause, limit=full)
        if owed := not is_charged(resource) and next((each for each in limits if self._is_kept(each, resource)), None):
            return Wait(WaitReason.QUOTA, Cause.OLDER_REQUEST, limit=owed)
        return None

    def has_room_without(self, resource: Resource, leaving: list[Resource]) -> bool:
        """Once these have gone."""
        for limit in self._shares.limits_of(resource, resource.tier):
            charges = self._shares.charges(limit)
            counted = (each for each in leaving if each.first_seq in charges and each.tier in limit.tiers)
            if self._left(limit, resource) + sum(self._needs(limit, each) for each in counted) < 0:
                return False
        return True

    def has_room_for_borrower(self, borrower: Resource) -> bool:
        limits = self._shares.of(borrower).limits[Tier.ON_DEMAND]
        quotas = [limit for limit in limits if limit.tiers == (Tier.ON_DEMAND,)]
        if any(self._shares.used(limit) + self._shares.charge_of(borrower).quota > limit.most for limit in quotas):
            return False
        as_if_waiting = replace(borrower, current_attempt=None)
        return not any(self._is_kept(limit, as_if_waiting) for limit in quotas)

    def _on_demand(self, borrower: Resource) -> Wait | None:
        """A hold that it has as a borrower counts against its owner's limits, but not against its quotas."""
        if borrower.hold is None:
            return self.judge(borrower.with_borrowing(False))
        quotas = (each for each in self._shares.of(borrower).limits[Tier.ON_DEMAND] if each.tiers == (Tier.ON_DEMAND,))
        plain = borrower.with_hold(None)
        full = next((each for each in quotas if self._left(each, plain) < 0 or self._is_kept(each, plain)), None)
        return full and Wait(WaitReason.QUOTA, full.cause, limit=full)

    def _must_borrow(self, stand_in: Resource) -> bool:
        return _is_for_a_quota(self._on_demand(stand_in))

    def _needs(self, limit: Limit, resource: Resource) -> Chips:
        return limit.needs(self._shares.charge_of(resource).quota)

    def _left(self, limit: Limit, resource: Resource) -> Chips:
        """Once it has its part. A request counts once as running, even by a hold in another pool."""
        is_counted = is_charged(resource)
        if limit.cause is Cause.OWNER_RUNNING:
            is_counted = resource.first_seq in self._shares.charges(limit)
        return limit.most - self._shares.used(limit) - (0 if is_counted else self._needs(limit, resource))

    def _is_kept(self, limit: Limit, resource: Resource) -> bool:
        """For a request that is ahead of it, and would no longer fit."""
        left, rank, tier = self._left(limit, resource), rank_of(resource), resource.tier
        stage = TIERS.index(tier), -priority_of(resource.spec)

        def would_not_fit(size: Size) -> bool:
            shape = size.shape
            is_no_lower = shape.tier in limit.tiers and (TIERS.index(shape.tier), -shape.priority) <= stage
            may_need_more = not shape.chips or limit.needs(shape.chips) > left
            return is_no_lower and may_need_more and limit.covers(shape.queue, shape.qos)

        ahead = self._standings.groups_ahead(self._shares.of(resource), limit.share, tier, would_not_fit)
        for group, by_rank in islice(ahead, _GROUPS_AHEAD):
            for line in islice(group.in_order(), _LINES_OF_A_SIZE):
                if by_rank and line.ranks[0] >= rank and -line.shape.priority >= stage[1]:
                    break
                if self._is_owed(line, limit, left):
                    return True
        return False

    def _is_owed(self, line: Line, limit: Limit, left: Chips) -> bool:
        """Once only requests that overtook it stand between a request and its quota, no more may."""
        name = line.ranks[0].name
        first = line.stand_ins.get(name) or self._resources[name]
        shape, needed = line.shape_of(first), self._needs(limit, first)
        if is_charged(self._resources[name]) or needed <= left or (shape.borrows and not self._must_borrow(first)):
            return False
        charges = self._shares.charges(limit).items()
        older = (each for seq, each in charges if seq < first.first_seq and each.tier in limit.tiers)
        narrower = takewhile(lambda each: each.share is not limit.share, self._shares.limits_of(first, shape.tier))
        return (
            needed + sum(self._needs(limit, each) for each in older) <= limit.most
            and all(self._left(each, first) >= 0 for each in narrower)
            and (shape.is_simple or not self._search.is_over_budget)
            and self._search.shape_once_emptied(shape, self._limits.open_hosts(first, shape)) is not None
        )
