"""A pool's whole queue, in the order in which it would start if each request fitted."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from statistics import median_low

from sliceq.core.index.backlog import TIERS, Stage, stage_of
from sliceq.core.index.line import Line, Rank, rank_of
from sliceq.core.index.location import Location
from sliceq.core.index.pool import PoolIndex
from sliceq.core.index.shares import Share, ranked_together
from sliceq.core.policy.order import Standings, claimants_in_order, hold_owners_in_order
from sliceq.model.resource import Resource, Tier
from sliceq.model.sizes import Chips
from sliceq.model.times import Millis

_Standing = tuple[float, Millis, int, str]
_Waiting = tuple[Rank, Chips]
"""With what it counts as. In a graded line, each is taken to count as the first does."""
_Step = tuple[Stage, int]
_OWNERS, _OTHERS = 0, 1
"""Within a stage, the owners of holds go first."""


class Lineup:
    """Stand-ins are left out, so a request has a place in one pool only."""

    def __init__(self, location: Location, pool: PoolIndex, now: Millis) -> None:
        self._claimants = [each.name for each in claimants_in_order(location, pool.claims.claimants)]
        self._pool, self._standings = pool, Standings(location, pool, now)
        self._owners: dict[_Step, list[str]] = defaultdict(list)
        for owner in hold_owners_in_order(pool):
            self._owners[pool.hold_scopes[owner.name].stage, _OWNERS].append(owner.name)
        self._stages: dict[_Step, dict[Share, _Ranked]] = defaultdict(dict)
        for line in pool.backlog.lines_under(pool.shares.root):
            if ranks := _own_ranks(line):
                ranked, share = self._stages[stage_of(line.shape), _OTHERS], ranked_together(line.share)
                if share not in ranked:
                    ranked[share] = _Ranked(self._standings, share, line.shape.tier)
                ranked[share].lines.append((ranks, pool.shares.charge_of(location.resources[ranks[0].name]).share))
        self._all_stages = sorted([*self._owners, *self._stages])

    def __len__(self) -> int:
        return len(self._claimants) + sum(map(self._length_of, self._all_stages))

    def _length_of(self, stage: _Step) -> int:
        if stage in self._owners:
            return len(self._owners[stage])
        return sum(len(ranks) for own in self._stages[stage].values() for ranks, _ in own.lines)

    def _names_in(self, stage: _Step, only_heads: bool = False) -> list[str]:
        return self._owners.get(stage) or [rank.name for rank, _ in self._in_order(stage, only_heads)]

    def names(self) -> list[str]:
        return self._claimants + [name for stage in self._all_stages for name in self._names_in(stage)]

    def first(self) -> str | None:
        firsts = (self._names_in(stage, only_heads=True)[0] for stage in self._all_stages)
        return next(iter(self._claimants), None) or next(firsts, None)

    def position(self, resource: Resource) -> int | None:
        """From 1; None while it is out of the running. With no tree to go down, the rest are not ranked."""
        if resource.is_out_of_the_running:
            return None
        if resource.claim:
            return self._claimants.index(resource.name) + 1
        pool, is_owner = self._pool, resource.hold is not None
        stage = stage_of(pool.backlog.shape_of(resource)), _OWNERS if is_owner else _OTHERS
        before = len(self._claimants) + sum(self._length_of(each) for each in self._all_stages if each < stage)
        if is_owner or any(len(share.path) > 1 for share in self._stages[stage]):
            return before + self._names_in(stage).index(resource.name) + 1
        ranked = self._stages[stage]
        standing = ranked[ranked_together(pool.shares.of(resource))].standing_of(rank_of(resource))
        return before + sum(own.count_before(standing) for own in ranked.values()) + 1

    def _in_order(self, stage: _Step, only_heads: bool = False) -> list[_Waiting]:
        """Each share's order is merged into its parent's, from the leaves up."""
        orders = {share: own.in_order(only_heads) for share, own in self._stages[stage].items()}
        for depth in range(max(len(share.path) for share in orders), 0, -1):
            merged: dict[Share, list[tuple[_Standing, _Waiting]]] = defaultdict(list)
            for share in [share for share in orders if len(share.path) == depth]:
                assert share.parent is not None
                merged[share.parent] += _with_standings(self._standings, share, TIERS[stage[0].tier], orders.pop(share))
            orders |= {share: [waiting for _, waiting in sorted(entries)] for share, entries in merged.items()}
        return orders[self._pool.shares.root]


def _own_ranks(line: Line) -> list[Rank]:
    return [rank for rank in line.ranks if rank.name not in line.stand_ins] if line.stand_ins else list(line.ranks)


def _with_standings(
    standings: Standings, share: Share, tier: Tier, order: list[_Waiting]
) -> Iterator[tuple[_Standing, _Waiting]]:
    """The chips of each of a share's requests count against those behind it."""
    ahead: Chips = 0
    use = standings.use_with(share, tier)
    for waiting in order:
        rank = waiting[0]
        yield (use(ahead), rank.arrival, rank.first_seq, rank.name), waiting
        ahead += waiting[1]


class _Ranked:
    """The requests of one stage that go by rank."""

    def __init__(self, standings: Standings, share: Share, tier: Tier) -> None:
        self.lines: list[tuple[list[Rank], Chips]] = []
        self._use = standings.use_with(share, tier)

    def in_order(self, only_heads: bool) -> list[_Waiting]:
        return sorted((rank, chips) for ranks, chips in self.lines for rank in (ranks[:1] if only_heads else ranks))

    def standing_of(self, rank: Rank) -> _Standing:
        ahead = sum(chips * bisect_left(ranks, rank) for ranks, chips in self.lines)
        return self._use(ahead), rank.arrival, rank.first_seq, rank.name

    def count_before(self, standing: _Standing) -> int:
        """Bisects all lines at once, since merging them would cost as much as the whole order."""
        count, undecided = 0, [ranks for ranks, _ in self.lines]
        while undecided := [ranks for ranks in undecided if ranks]:
            pivot = median_low(ranks[len(ranks) // 2] for ranks in undecided)
            if self.standing_of(pivot) < standing:
                count += sum(bisect_right(ranks, pivot) for ranks in undecided)
                undecided = [ranks[bisect_right(ranks, pivot) :] for ranks in undecided]
            else:
                undecided = [ranks[: bisect_left(ranks, pivot)] for ranks in undecided]
        return count
