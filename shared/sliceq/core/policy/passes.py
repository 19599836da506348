"""A scheduling pass over one pool: it asks for verdicts, in order, and acts on them.

Preemptors and the owners of holds go first, since chips are kept for them. Then come the tiers, each by fair share.

A pass is bounded. One test leaves out all the lines of a size that has no room. Once its searches have wasted their
budget it judges only simple lines, and the others take turns in further passes.
"""

from itertools import islice

from sliceq.core.index.backlog import Size, size_of
from sliceq.core.index.layout import HostSet
from sliceq.core.index.line import Line
from sliceq.core.index.pool import PoolIndex
from sliceq.core.index.reservations import Cutoff, cut_off
from sliceq.core.index.shape import Shape
from sliceq.core.lifecycle.decision import Decision
from sliceq.core.policy.acting import act, may_preempt
from sliceq.core.policy.borrowing import make_safe
from sliceq.core.policy.opportunities import Opportunities
from sliceq.core.policy.order import (
    TIERS,
    Candidate,
    FairShare,
    Stage,
    claimants_in_order,
    hold_owners_in_order,
    stage_of,
)
from sliceq.core.policy.scheduler import Scheduler
from sliceq.core.policy.verdicts import GiveWay, Verdict, Wait
from sliceq.model.resource import Resource, Tier
from sliceq.model.times import Millis
from sliceq.model.waiting import WaitReason

PAUSE_BETWEEN_PASSES: Millis = 250
"""Before postponed lines get their next pass."""
MISSES_IN_A_PASS = 400
"""Of searches that are not simple."""
_FIRST_OF_SPOT: Stage = TIERS.index(Tier.SPOT), 0


def is_pass_due(pool: PoolIndex, now: Millis) -> bool:
    next_pass = pool.backlog.postponed.next_pass
    return pool.backlog.is_awake or (next_pass is not None and next_pass <= now)


def run_pass(decision: Decision, pool: PoolIndex) -> None:
    if not (pool.backlog.sizes or pool.claims.claimants or pool.borrowers):
        pool.rest()
    elif pool.backlog.is_awake:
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
        self._cutoffs: dict[tuple[Tier, str], list[Cutoff]] = {}
        self._in_order: set[Line] = set()
        self._judged: set[Line] = set()
        self._barred: HostSet = 0
        """Without backfill: the hosts that a request further ahead is waiting for."""
        self._barred_when_cut_short: HostSet | None = None
        self._must_start_again = False
        """A hold changed hands or a window ended, so what was decided so far may not stand."""

    def run(self) -> None:
        pool, postponed = self._pool, self._pool.backlog.postponed
        if pool.backlog.is_all_awake or not pool.config.backfill:  # without it, a newcomer must meet whoever is ahead
            if pool.borrowers:
                make_safe(self._decision, self._scheduler, pool)
            self._serve_claimants()
            self._serve_hold_owners()
            pool.backlog.wake_all()
        awake = pool.backlog.take_awake()
        self._serve(awake)
        if self._barred_when_cut_short is not None:
            postponed.barred = self._barred_when_cut_short
            postponed.lines.update(pool.backlog.searching_lines if awake is None else _by_rank(awake))
            self._plan_postponed()
        elif awake is None and postponed.lines:
            postponed.lines.clear()

    def run_for_postponed(self) -> None:
        postponed = self._pool.backlog.postponed
        self._barred, postponed.next_pass = postponed.barred, None
        lines = set(islice(postponed.lines, MISSES_IN_A_PASS))
        self._serve(lines)
        if self._barred_when_cut_short is None:
            self._judged |= lines
        self._plan_postponed()

    def _plan_postponed(self) -> None:
        postponed = self._pool.backlog.postponed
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
                self._act(claimant, self._judge(claimant, self._pool.backlog.shape_of(claimant)))

    def _serve_hold_owners(self) -> None:
        pool, holds, waiting = self._pool, self._scheduler.holds, []
        for name in hold_owners_in_order(pool):
            shape = pool.backlog.shape_of(owner := self._resources[name])
            if change := holds.give_way(owner, shape) or holds.review(owner, shape):
                self._act(owner, change)
                self._must_start_again |= isinstance(change, GiveWay)
            if (owner := self._resources[name]).hold:
                self._act(owner, verdict := self._judge(owner, shape))
                waiting += [(owner, shape)] if isinstance(verdict, Wait) else []
        for owner, shape in waiting:
            if self._only_windows_hold_back(owner, shape):
                self._opportunities.count_for(owner)
                self._must_start_again |= self._opportunities.has_ended_a_window
        for _, shape in waiting if not pool.config.backfill else ():
            self._barred |= pool.reservations.open_to(shape)

    def _serve_spot_hold_owner(self) -> None:
        for owner in [self._resources[name] for name in self._pool.spot_holds]:
            shape = self._pool.backlog.shape_of(owner)
            verdict = self._judge(owner, shape)
            self._act(owner, (isinstance(verdict, Wait) and self._scheduler.spot_holds.review(owner, shape)) or verdict)

    def _serve(self, lines: set[Line] | None) -> None:
        """These lines, or else all."""
        pool = self._pool
        shapes = [size.shape for size in pool.backlog.sizes] if lines is None else [line.shape for line in lines]
        for stage in sorted(set(map(stage_of, shapes))):
            if lines is None and stage == _FIRST_OF_SPOT and not self._must_start_again:
                self._serve_spot_hold_owner()
            if not self._must_start_again:
                self._serve_stage(stage, lines)
        if self._must_start_again:
            pool.backlog.wake_all()
        else:
            self._opportunities.state_misses()
            pool.capacity_changed = False

    def _serve_stage(self, stage: Stage, lines: set[Line] | None) -> None:
        pool, tier = self._pool, TIERS[stage[0]]
        order, vacant = FairShare(self._scheduler.standings, pool, tier, self._decision.now), self._vacant(stage)
        for line in lines or ():
            if stage_of(line.shape) == stage:
                order.add(line)
        for size in pool.backlog.sizes if lines is None else ():
            if stage_of(size.shape) == stage and self._has_a_chance(
                size, vacant, size.is_simple or size.shape.is_simple
            ):
                order.sizes.add(size)
        holds = dict(pool.holds_of(tier))
        while (lines is not None or order.sizes) and (candidate := order.pop()):
            if self._consider(candidate, order, vacant) and candidate.group:
                self._add_next_line(candidate, order)
            if pool.holds_of(tier) != holds or self._opportunities.has_ended_a_window:
                self._must_start_again = True
                return

    def _vacant(self, stage: Stage) -> HostSet:
        """Where a hold is to be had."""
        if stage == _FIRST_OF_SPOT:
            is_on_offer = self._scheduler.spot_holds.is_on_offer
            return self._pool.capacity.up & ~self._pool.hosts_on_hold() if is_on_offer else 0
        return 0 if stage[1] else self._scheduler.holds.vacant_zones()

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
        if zone & vacant and shape.tier is not Tier.SPOT:
            return True
        if zone & vacant and (not may_search or self._scheduler.spot_holds.could_serve(shape, zone & vacant)):
            return True
        if sum(shape.sizes) > pool.capacity.free_chips and not pool.may_preempt(shape):
            return False
        if not may_search:
            return True
        return self._chances.setdefault(size, self._scheduler.search.fits(shape, zone & ~self._out_of_reach(size)))

    def _out_of_reach(self, size: Size) -> HostSet:
        """The hosts that not even the shortest request of the size may use."""
        shape, now, shortest = size.shape, self._decision.now, self._pool.backlog.shortest_limit(size)
        if (kind := (shape.tier, shape.project)) not in self._cutoffs:
            self._cutoffs[kind] = self._scheduler.limits.cutoffs(shape)
        preempted_at = now if shape.tier is Tier.SPOT or shape.resumable else None
        return cut_off(self._cutoffs[kind], None if shortest is None else now + shortest, preempted_at)

    def _consider(self, candidate: Candidate, order: FairShare, vacant: HostSet) -> bool:
        """Whether its share's later lines of the same size could fare better."""
        rank, _, _, line, done_by, group = candidate
        size = group.size if group else size_of(line.shape)
        search = self._scheduler.search
        if not size.is_simple and self._judged and (search.is_over_budget or search.misses >= MISSES_IN_A_PASS):
            if self._barred_when_cut_short is None:
                self._barred_when_cut_short = self._barred
            return False
        self._judged.add(line)
        has_vacancy = bool(self._pool.reservations.open_to(line.shape) & vacant)
        if (self._barred or not has_vacancy) and not self._has_a_chance(size, vacant):
            order.sizes.discard(size)
            return False
        if rank not in line.ranks:  # it has started, as another of its line's candidates
            order.add(line, done_by)
            return True
        resource = line.stand_ins.get(rank.name) or self._resources[rank.name]
        self._act(resource, verdict := self._judge(resource, line.shape, may_hold=has_vacancy and done_by is None))
        if not isinstance(verdict, Wait):
            order.add(line, done_by)
        elif verdict.reason is WaitReason.QUOTA:
            return False
        elif done_by is None:
            self._let_wait(resource, line, order)
        return True

    def _judge(self, resource: Resource, shape: Shape, may_hold: bool = False) -> Verdict:
        return self._scheduler.judge(resource, shape, self._barred, may_preempt(self._decision, resource), may_hold)

    def _act(self, resource: Resource, verdict: Verdict) -> None:
        if not isinstance(verdict, Wait):
            act(self._decision, resource, verdict)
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
        preempted_at = self._decision.now if shape.tier is Tier.SPOT or shape.resumable else None
        for time in sorted({cutoff.time for cutoff in cutoffs if cutoff.time is not None}):
            if search.fits(shape, zone & ~cut_off(cutoffs, time, preempted_at)):  # a shorter one could fill the gap
                order.add(line, time)
                if pool.may_preempt(shape):
                    order.add(line, time - self._scheduler.limits.preemption_time())

    def _only_windows_hold_back(self, resource: Resource, shape: Shape) -> bool:
        if shape.relaxed is None:
            return False
        allowed = self._scheduler.limits.to_start(resource, shape).allowed & ~self._barred
        return self._scheduler.search.fits(shape.relaxed, allowed)


def _by_rank(lines: set[Line]) -> dict[Line, None]:
    waiting = (line for line in lines if line.ranks)
    return dict.fromkeys(sorted(waiting, key=lambda line: (line.ranks[0], line.preference(line.ranks[0]))))
