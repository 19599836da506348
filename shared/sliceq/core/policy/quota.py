"""Whether a project's quota has room for a request."""

from itertools import islice, takewhile

from sliceq.core.index.line import Line, rank_of
from sliceq.core.index.location import Location
from sliceq.core.index.pool import PoolIndex
from sliceq.core.index.usage import is_charged
from sliceq.core.placement.search import Search
from sliceq.core.policy.limits import HostLimits
from sliceq.core.policy.verdicts import Wait
from sliceq.model.causes import Cause
from sliceq.model.resource import Resource
from sliceq.model.waiting import WaitReason

_LINES_OF_A_SIZE = 16
"""How many are asked whether they are owed the quota."""


class Quota:
    def __init__(self, location: Location, pool: PoolIndex, limits: HostLimits, search: Search) -> None:
        self._resources = location.resources
        self._pool = pool
        self._limits = limits
        self._search = search

    def judge(self, resource: Resource) -> Wait | None:
        usage, project, tier = self._pool.usage, resource.project, resource.spec.tier
        quota = usage.quota(project, tier)
        if quota is None:
            return None
        left = quota - usage.used(project, tier) - (0 if is_charged(resource) else resource.spec.chips)
        if left < 0:
            return Wait(WaitReason.QUOTA)
        if is_charged(resource):
            return None
        rank = rank_of(resource)
        ahead = (
            line
            for group in self._pool.queue.of_project[project].values()
            if group.size.shape.tier is tier and group.chips > left
            for line in takewhile(lambda line: line.ranks[0] < rank, islice(group.in_order(), _LINES_OF_A_SIZE))
        )
        return (
            Wait(WaitReason.QUOTA, Cause.OLDER_REQUEST) if any(self._is_owed(line, quota) for line in ahead) else None
        )

    def _is_owed(self, line: Line, quota: int) -> bool:
        """Once only requests that overtook it stand between a request and its quota, no more may."""
        first = self._resources[line.ranks[0].name]
        charges = self._pool.usage.charges(line.project, line.shape.tier)
        return (
            not is_charged(first)
            and first.spec.chips + sum(chips for seq, chips in charges if seq < first.first_seq) <= quota
            and (line.shape.is_simple or not self._search.is_over_budget)
            and self._search.shape_once_emptied(line.shape, self._limits.open_hosts(first, line.shape)) is not None
        )
