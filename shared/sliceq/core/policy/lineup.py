"""A pool's whole queue, in the order in which it would start if each request fitted."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator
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
_BLOCKS_GROW_BY = 0.02


def _blocks(count: int) -> Iterator[tuple[int, int]]:
    """The start and the size of each. Other shares' requests are placed among a record's tasks to within 2%."""
    start = 0
    while start < count:
        yield start, (size := min(max(1, int(start * _BLOCKS_GROW_BY)), count - start))
        start += size


class Lineup:
    """Stand-ins are left out, so a request has a place in one pool only."""

    def __init__(self, location: Location, pool: PoolIndex, now: Millis) -> None:
        self._claimants = [each.name for each in claimants_in_order(location, pool.claims.claimants)]
        self._pool, self._standings = pool, Standings(location, pool, now)
        self._owners: dict[_Step, list[str]] = defaultdict(list)
        for owner in hold_owners_in_order(pool):
            self._owners[pool.hold_scopes[owner.name].stage, _OWNERS].append(owner.name)
        self._sizes: dict[int, int] = {}
        """Of each block of tasks, by the number of its first."""
        self._stages: dict[_Step, dict[Share, _Ranked]] = defaultdict(dict)
        for line in pool.backlog.lines_under(pool.shares.root):
            if ranks := self._in_blocks(location, _own_ranks(line)):
                ranked, share = self._stages[stage_of(line.shape), _OTHERS], ranked_together(line.share)
                if share not in ranked:
                    ranked[share] = _Ranked(self._standings, share, line.shape.tier)
                ranked[share].lines.append((ranks, pool.shares.charge_of(location.resources[ranks[0].name]).share))
        self._all_stages = sorted([*self._owners, *self._stages])

    def _in_blocks(self, location: Location, ranks: list[Rank]) -> list[Rank]:
        if not location.with_rest:
            return ranks
        blocks = []
        for rank in ranks:
            if rank.name not in location.with_rest:
                blocks.append(rank)
                continue
            for start, size in _blocks(location.resources[rank.name].count):
                blocks.append(rank._replace(first_seq=rank.first_seq + start))
                self._sizes[rank.first_seq + start] = size
        return blocks

    def _size_of(self, rank: Rank) -> int:
        return self._sizes.get(rank.first_seq, 1)

    def __len__(self) -> int:
        return len(self._claimants) + sum(map(self._length_of, self._all_stages))

    def _length_of(self, stage: _Step) -> int:
        if stage in self._owners:
            return len(self._owners[stage])
        lines = (ranks for own in self._stages[stage].values() for ranks, _ in own.lines)
        return sum(sum(map(self._size_of, ranks)) if self._sizes else len(ranks) for ranks in lines)

    def _blocks_in(self, stage: _Step, only_heads: bool = False) -> list[tuple[str, int]]:
        if stage in self._owners:
            return [(name, 1) for name in self._owners[stage]]
        return [(rank.name, self._size_of(rank)) for rank, _ in self._in_order(stage, only_heads)]

    def blocks(self) -> list[tuple[str, int]]:
        """Each is a record's name, and how many of the requests that it stands for come next."""
        return [(name, 1) for name in self._claimants] + [
            it for stage in self._all_stages for it in self._blocks_in(stage)
        ]

    def positions(self) -> dict[str, int]:
        """Of each record's first request, in order and from 1."""
        return _positions(self.blocks())

    def first(self) -> str | None:
        firsts = (self._blocks_in(stage, only_heads=True)[0][0] for stage in self._all_stages)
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
        if is_owner or self._sizes or any(len(share.path) > 1 for share in self._stages[stage]):
            return before + _positions(self._blocks_in(stage))[resource.name]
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
                use = self._standings.use_with(share, TIERS[stage[0].tier])
                merged[share.parent] += _with_standings(use, orders.pop(share), self._size_of)
            orders |= {share: [waiting for _, waiting in sorted(entries)] for share, entries in merged.items()}
        return orders[self._pool.shares.root]


def _own_ranks(line: Line) -> list[Rank]:
    return [rank for rank in line.ranks if rank.name not in line.stand_ins] if line.stand_ins else list(line.ranks)


def _positions(blocks: list[tuple[str, int]]) -> dict[str, int]:
    positions: dict[str, int] = {}
    position = 1
    for name, size in blocks:
        positions.setdefault(name, position)
        position += size
    return positions


def _with_standings(
    use: Callable[[Chips], float], order: list[_Waiting], size_of: Callable[[Rank], int]
) -> Iterator[tuple[_Standing, _Waiting]]:
    """The chips of each of a share's requests count against those behind it."""
    ahead: Chips = 0
    for waiting in order:
        rank = waiting[0]
        yield (use(ahead), rank.arrival, rank.first_seq, rank.name), waiting
        ahead += waiting[1] * size_of(rank)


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
