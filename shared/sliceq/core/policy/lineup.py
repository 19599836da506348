"""A pool's whole queue, in the order in which it would start if each request fitted."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from statistics import median_low

from sliceq.core.index.line import Line, Rank, rank_of
from sliceq.core.index.location import Location
from sliceq.core.index.pool import PoolIndex
from sliceq.core.index.shares import Share
from sliceq.core.policy.order import TIERS, Stage, Standings, claimants_in_order, hold_owners_in_order, stage_of
from sliceq.model.resource import Resource, Tier
from sliceq.model.times import Millis

_Standing = tuple[float, Millis, int, str]
_Waiting = tuple[Rank, int]
"""With its chips."""


class Lineup:
    """Stand-ins are left out, so a request has a place in one pool only."""

    def __init__(self, location: Location, pool: PoolIndex, now: Millis) -> None:
        owners = hold_owners_in_order(pool)
        self._front = [*(each.name for each in claimants_in_order(location, pool.claims.claimants)), *owners]
        self._pool, self._standings = pool, Standings(location, pool, now)
        served = [rank_of(location.resources[name]) for name in owners]
        self._stages: dict[Stage, dict[Share, _Ranked]] = defaultdict(dict)
        for line in pool.backlog.lines_under(pool.shares.root):
            if ranks := _own_ranks(line, served):
                ranked, share = self._stages[stage_of(line.shape)], _ranked_together(line.share)
                if share not in ranked:
                    ranked[share] = _Ranked(self._standings, share, line.shape.tier)
                ranked[share].lines.append((ranks, sum(line.shape.sizes)))

    def __len__(self) -> int:
        return len(self._front) + sum(map(self._length_of, self._stages))

    def _length_of(self, stage: Stage) -> int:
        return sum(len(ranks) for own in self._stages[stage].values() for ranks, _ in own.lines)

    def names(self) -> list[str]:
        return self._front + [rank.name for stage in sorted(self._stages) for rank, _ in self._in_order(stage)]

    def first(self) -> str | None:
        firsts = (self._in_order(stage, only_heads=True)[0][0].name for stage in sorted(self._stages))
        return next(iter(self._front), None) or next(firsts, None)

    def position(self, resource: Resource) -> int | None:
        """From 1; None while it is out of the running. With no tree to go down, the rest are not ranked."""
        if resource.is_out_of_the_running:
            return None
        if resource.name in self._front:
            return self._front.index(resource.name) + 1
        stage, rank = stage_of(self._pool.backlog.shape_of(resource)), rank_of(resource)
        ranked = self._stages[stage]
        before = len(self._front) + sum(self._length_of(each) for each in self._stages if each < stage)
        if any(len(share.path) > 1 for share in ranked):
            return before + self._in_order(stage).index((rank, resource.spec.chips)) + 1
        standing = ranked[_ranked_together(self._pool.shares.of(resource))].standing_of(rank)
        return before + sum(own.count_before(standing) for own in ranked.values()) + 1

    def _in_order(self, stage: Stage, only_heads: bool = False) -> list[_Waiting]:
        """Each share's order is merged into its parent's, from the leaves up."""
        orders = {share: own.in_order(only_heads) for share, own in self._stages[stage].items()}
        for depth in range(max(len(share.path) for share in orders), 0, -1):
            merged: dict[Share, list[tuple[_Standing, _Waiting]]] = defaultdict(list)
            for share in [share for share in orders if len(share.path) == depth]:
                assert share.parent is not None
                merged[share.parent] += _with_standings(self._standings, share, TIERS[stage[0]], orders.pop(share))
            orders |= {share: [waiting for _, waiting in sorted(entries)] for share, entries in merged.items()}
        return orders[self._pool.shares.root]


def _ranked_together(leaf: Share) -> Share:
    return leaf.parent if leaf.parent and leaf.parent.ranks_its_owners else leaf


def _own_ranks(line: Line, served: list[Rank]) -> list[Rank]:
    ranks = [rank for rank in line.ranks if rank.name not in line.stand_ins] if line.stand_ins else list(line.ranks)
    for rank in served:
        if ranks[(index := bisect_left(ranks, rank)) : index + 1] == [rank]:
            del ranks[index]
    return ranks


def _with_standings(
    standings: Standings, share: Share, tier: Tier, order: list[_Waiting]
) -> Iterator[tuple[_Standing, _Waiting]]:
    """The chips of each of a share's requests count against those behind it."""
    ahead, use = 0, standings.use_with(share, tier)
    for waiting in order:
        rank = waiting[0]
        yield (use(ahead), rank.arrival, rank.first_seq, rank.name), waiting
        ahead += waiting[1]


class _Ranked:
    """The requests of one stage that go by rank."""

    def __init__(self, standings: Standings, share: Share, tier: Tier) -> None:
        self.lines: list[tuple[list[Rank], int]] = []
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
