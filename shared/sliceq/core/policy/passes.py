"""A scheduling pass over one pool: it asks for verdicts, in order, and acts on them.

Preemptors and the owners of holds go first, since chips are kept for them. Then come the tiers, each by fair share.

A pass is bounded. One test leaves out all the lines of a size that has no room. Once its searches have wasted their
budget it judges only simple lines, and the others take turns in further passes.
"""

from itertools import islice
from typing import assert_never

from sliceq.core.index.layout import HostSet
from sliceq.core.index.line import Line
from sliceq.core.index.pool import PoolIndex
from sliceq.core.index.queue import Size, size_of
from sliceq.core.index.reservations import cut_off
from sliceq.core.index.shape import Shape
from sliceq.core.lifecycle import attempts
from sliceq.core.lifecycle.decision import Decision
from sliceq.core.placement.result import placement_of
from sliceq.core.policy.opportunities import Opportunities
from sliceq.core.policy.order import TIERS, Candidate, FairShare, claimants_in_order, hold_owners_in_order
from sliceq.core.policy.scheduler import Scheduler
from sliceq.core.policy.verdicts import Hold, Preempt, Start, Verdict, Wait, Withdraw
from sliceq.model.events import ClaimChanged, HoldChanged
from sliceq.model.resource import Resource, Tier
from sliceq.model.times import Millis
from sliceq.model.waiting import WaitReason

PAUSE_BETWEEN_PASSES: Millis = 250
"""Before postponed lines get their next pass."""
MISSES_IN_A_PASS = 400
"""Of searches that are not simple."""


def is_pass_due(pool: PoolIndex, now: Millis) -> bool:
    next_pass = pool.queue.postponed.next_pass
    return pool.queue.is_awake or (next_pass is not None and next_pass <= now)


def run_pass(decision: Decision, pool: PoolIndex) -> None:
    if not (pool.queue.sizes or pool.claims.claimants):
        pool.rest()
    elif pool.queue.is_awake:
        _Pass(decision, pool).run()
    else:
        _Pass(decision, pool).run_for_postponed()


class _Pass:
    def __init__(self, decision: Decision, pool: PoolIndex) -> None:
        self._decision = decision
        self._pool = pool
        self._resources = decision.location.resources
        self._scheduler = Scheduler(decision.location, pool, decision.now)
        self._opportunities = Opportunities(decision, pool)
        self._chances: dict[Size, bool] = {}
        self._cut_off: dict[tuple[Tier, str], HostSet] = {}
        """The hosts that not even the shortest work may use."""
        self._in_order: set[Line] = set()
        self._judged: set[Line] = set()
        self._barred: HostSet = 0
        """Without backfill: the hosts that a request further ahead is waiting for."""
        self._barred_when_cut_short: HostSet | None = None
        self._must_start_again = False
        """A hold changed hands or a window ended, so what was decided so far may not stand."""

    def run(self) -> None:
        pool, postponed = self._pool, self._pool.queue.postponed
        if pool.queue.all_awake or not pool.config.backfill:  # without it, a newcomer must meet whoever is ahead
            self._serve_claimants()
            self._serve_hold_owners()
            pool.queue.all_awake = True
        awake = pool.queue.take_awake()
        self._serve(awake)
        if self._barred_when_cut_short is not None:
            postponed.barred = self._barred_when_cut_short
            postponed.lines.update(pool.queue.searching_lines if awake is None else _by_rank(awake))
            self._plan_postponed()
        elif awake is None and postponed.lines:
            postponed.lines.clear()

    def run_for_postponed(self) -> None:
        postponed = self._pool.queue.postponed
        self._barred, postponed.next_pass = postponed.barred, None
        lines = set(islice(postponed.lines, MISSES_IN_A_PASS))
        self._serve(lines)
        if self._barred_when_cut_short is None:
            self._judged |= lines
        self._plan_postponed()

    def _plan_postponed(self) -> None:
        postponed = self._pool.queue.postponed
        for line in self._judged:
            postponed.lines.pop(line, None)
        if postponed.lines and postponed.next_pass is None:
            postponed.next_pass = self._decision.now + PAUSE_BETWEEN_PASSES

    def _serve_claimants(self) -> None:
        claims = self._pool.claims
        if claims.claimants:
            names = claims.claimants if self._scheduler.claims.may_start_early else claims.to_check
            claimants, claims.to_check = claimants_in_order(self._decision.location, names), set()
            for claimant in claimants:
                self._act(claimant, self._judge(claimant, self._pool.queue.shape_of(claimant)))

    def _serve_hold_owners(self) -> None:
        pool, waiting = self._pool, []
        for name in hold_owners_in_order(pool):
            shape = pool.queue.shape_of(self._resources[name])
            if change := self._scheduler.holds.review(self._resources[name], shape):
                self._act(self._resources[name], change)
            if (owner := self._resources[name]).hold:
                self._act(owner, verdict := self._judge(owner, shape))
                waiting += [(owner, shape)] if isinstance(verdict, Wait) else []
        for owner, shape in waiting:
            if self._only_windows_hold_back(owner, shape):
                self._opportunities.count_for(owner)
                self._must_start_again = self._opportunities.has_ended_a_window
        for _, shape in waiting if not pool.config.backfill else ():
            self._barred |= pool.reservations.open_to(shape)

    def _serve(self, lines: set[Line] | None) -> None:
        """These lines, or else all."""
        pool = self._pool
        tiers = {size.shape.tier for size in pool.queue.sizes} if lines is None else {each.shape.tier for each in lines}
        for tier in TIERS:
            if tier in tiers and not self._must_start_again:
                self._serve_tier(tier, lines)
        if self._must_start_again:
            pool.queue.all_awake = True
        else:
            self._opportunities.state_misses()
            pool.capacity_changed = False

    def _serve_tier(self, tier: Tier, lines: set[Line] | None) -> None:
        pool, order = self._pool, FairShare(self._pool, tier, self._decision.now)
        vacant = 0 if tier is Tier.SPOT else self._scheduler.holds.vacant_zones()
        for line in lines or ():
            if line.shape.tier is tier:
                order.add(line)
        for size, groups in pool.queue.sizes.items() if lines is None else ():
            if size.shape.tier is tier and self._has_a_chance(
                size, vacant, may_search=size.is_simple or size.shape.is_simple
            ):
                for group in groups.values():
                    order.add(group.first(), group=group)
        holds = dict(pool.holds)
        while candidate := order.pop():
            if self._consider(candidate, order, vacant) and candidate.group:
                self._add_next_line(candidate, order)
            if pool.holds != holds or self._opportunities.has_ended_a_window:
                self._must_start_again = True
                return

    def _add_next_line(self, candidate: Candidate, order: FairShare) -> None:
        assert candidate.group is not None
        if not candidate.group.has_had_several_lines:
            return
        self._in_order.add(candidate.line)
        for line in candidate.group.in_order(after=candidate.rank):
            if line not in self._in_order:
                order.add(line, group=candidate.group)
                return

    def _has_a_chance(self, size: Size, vacant: HostSet, may_search: bool = True) -> bool:
        """Of room or of a hold, for any line of the size."""
        pool, shape = self._pool, size.shape
        if not pool.config.backfill:
            return bool(pool.reservations.open_to(shape) & ~self._barred)
        if size in self._chances:
            return self._chances[size]
        zone = pool.reservations.open_to(shape)
        if zone & vacant:
            return True
        if sum(shape.sizes) > pool.capacity.free_chips and not pool.occupancy.spot_occupants:
            return False
        if not may_search:
            return True
        if (kind := (shape.tier, shape.project)) not in self._cut_off:
            self._cut_off[kind] = cut_off(self._scheduler.limits.cutoffs(shape), self._decision.now)
        return self._chances.setdefault(size, self._scheduler.search.fits(shape, zone & ~self._cut_off[kind]))

    def _consider(self, candidate: Candidate, order: FairShare, vacant: HostSet) -> bool:
        """Whether its project's later lines of the same size could fare better."""
        rank, _, line, done_by, group = candidate
        size = group.size if group else size_of(line.shape)
        search = self._scheduler.search
        if not size.is_simple and self._judged and (search.is_over_budget or search.misses >= MISSES_IN_A_PASS):
            if self._barred_when_cut_short is None:
                self._barred_when_cut_short = self._barred
            return False
        self._judged.add(line)
        has_vacancy = bool(self._pool.reservations.open_to(line.shape) & vacant)
        if (self._barred or not has_vacancy) and not self._has_a_chance(size, vacant):
            return False
        if rank not in line.ranks:  # it has started, as another of its line's candidates
            order.add(line, done_by)
            return True
        resource = self._resources[rank.name]
        self._act(resource, verdict := self._judge(resource, line.shape, may_hold=has_vacancy and done_by is None))
        if not isinstance(verdict, Wait):
            order.add(line, done_by)
        elif verdict.reason is WaitReason.QUOTA:
            return False
        elif done_by is None:
            self._let_wait(resource, line, order)
        return True

    def _judge(self, resource: Resource, shape: Shape, may_hold: bool = False) -> Verdict:
        # With no notice, a claim that keeps breaking could go round for ever within one instant.
        may_preempt = self._decision.broken_claims[resource.name] < 2
        return self._scheduler.judge(resource, shape, self._barred, may_preempt, may_hold)

    def _act(self, resource: Resource, verdict: Verdict) -> None:
        decision, layout = self._decision, self._pool.layout
        match verdict:
            case Wait():
                return
            case Start(packing):
                attempts.start(decision, resource, placement_of(layout, resource.spec, packing))
            case Preempt(packing, victims):
                attempts.preempt(decision, resource, placement_of(layout, resource.spec, packing), victims)
            case Hold(owner, hosts, counter):
                decision.note(owner, HoldChanged(owner.uid, hosts, counter))
            case Withdraw() if resource.claim:
                decision.broken_claims[resource.name] += 1
                decision.note(resource, ClaimChanged(resource.uid))
            case Withdraw():
                decision.note(resource, HoldChanged(resource.uid))
            case _:
                assert_never(verdict)
        self._scheduler.forget()
        self._chances.clear()

    def _let_wait(self, resource: Resource, line: Line, order: FairShare) -> None:
        pool, shape, search = self._pool, line.shape, self._scheduler.search
        group = pool.opportunities.of(line)
        if group and self._opportunities.is_due(group) and self._only_windows_hold_back(resource, shape):
            self._opportunities.count_for_group(group)
        zone = pool.reservations.open_to(shape)
        if not pool.config.backfill:
            self._barred |= zone if search.fits_once_emptied(shape, zone) else 0
            return
        cutoffs = self._scheduler.limits.cutoffs(shape)
        for time in sorted({cutoff.time for cutoff in cutoffs if cutoff.time is not None}):
            if search.fits(shape, zone & ~cut_off(cutoffs, time)):  # a shorter request of the line could fill the gap
                order.add(line, time)
                if pool.occupancy.spot_occupants:
                    order.add(line, time - self._scheduler.limits.preemption_time())

    def _only_windows_hold_back(self, resource: Resource, shape: Shape) -> bool:
        if shape.relaxed is None:
            return False
        allowed = self._scheduler.limits.to_start(resource, shape).allowed & ~self._barred
        return self._scheduler.search.fits(shape.relaxed, allowed)


def _by_rank(lines: set[Line]) -> dict[Line, None]:
    return dict.fromkeys(sorted((line for line in lines if line.ranks), key=lambda line: line.ranks[0]))
