"""A scheduling pass over one pool: it asks for verdicts, in order, and acts on them.

Preemptors go first, since chips are kept for them. Then come the tiers, each by the priorities of queues and qos.
Among those of one priority the owners of holds go first, and then the rest by fair share.

A pass is bounded. One test leaves out all the lines of a size that has no room. Once its searches have wasted their
budget it judges only simple lines, and the others take turns in further passes.
"""

from collections.abc import Iterable
from functools import partial
from itertools import islice

from sliceq.core.index.backlog import TIERS, Size, Stage, size_of, stage_of
from sliceq.core.index.grades import Grade, Sieve, rooms_on
from sliceq.core.index.layout import HostSet
from sliceq.core.index.line import Line, Rank
from sliceq.core.index.pool import PoolIndex
from sliceq.core.index.reservations import cut_off
from sliceq.core.index.shape import Shape
from sliceq.core.lifecycle.decision import Decision
from sliceq.core.policy.acting import act, may_preempt
from sliceq.core.policy.borrowing import make_safe
from sliceq.core.policy.next_look import next_look
from sliceq.core.policy.opportunities import Opportunities
from sliceq.core.policy.order import Candidate, FairShare, claimants_in_order
from sliceq.core.policy.passing import hold_for_the_passed
from sliceq.core.policy.scheduler import Scheduler
from sliceq.core.policy.verdicts import GiveWay, Verdict, Wait
from sliceq.model.resource import Resource, Tier
from sliceq.model.times import Millis, earliest
from sliceq.model.waiting import WaitReason

PAUSE_BETWEEN_PASSES: Millis = 250
"""Before postponed lines get their next pass."""
MISSES_IN_A_PASS = 400
"""Of searches that are not simple."""
_NO_ROOM = Wait(WaitReason.CAPACITY)
_MISSES_IN_A_LINE = 64
"""Of a graded line's requests, each smaller in something than all before it."""


def is_pass_due(pool: PoolIndex, now: Millis) -> bool:
    next_pass = earliest(pool.backlog.postponed.next_pass, pool.next_look)
    return pool.backlog.is_awake or (next_pass is not None and next_pass <= now)


def run_pass(decision: Decision, pool: PoolIndex) -> None:
    if not (pool.backlog.sizes or pool.hold_scopes or pool.claims.claimants or pool.borrowers):
        pool.rest()
        return
    if pool.next_look is not None and pool.next_look <= decision.now:
        pool.backlog.wake_all()
    if pool.backlog.awake_hosts == pool.layout.everything:
        pool.next_look = None
    scheduler = Scheduler(decision.location, pool, decision.now)
    if pool.backlog.is_awake:
        _Pass(decision, scheduler).run()
    else:
        _Pass(decision, scheduler).run_for_postponed()
    pool.next_look = earliest(pool.next_look, next_look(scheduler))


class _Pass:
    def __init__(self, decision: Decision, scheduler: Scheduler) -> None:
        self._decision = decision
        self._pool = pool = scheduler.pool
        self._resources = decision.location.resources
        self._scheduler = scheduler
        self._opportunities = Opportunities(decision, pool)
        self._chances: dict[Size, bool] = {}
        self._usable: dict[Size, HostSet] = {}
        self._sieves: dict[Size, Sieve[Rank]] = {}
        self._unreachable: dict[tuple[object, ...], HostSet] = {}
        self._awake: HostSet = 0
        self._owners_served: set[Stage] = set()
        self._in_order: set[Line] = set()
        self._judged: set[Line] = set()
        self._barred: HostSet = 0
        """Without backfill: the hosts that a request further ahead is waiting for."""
        self._barred_when_cut_short: HostSet | None = None
        self._must_start_again = False
        """A hold changed hands or a window ended, so what was decided so far may not stand."""

    def run(self) -> None:
        pool, backlog, postponed = self._pool, self._pool.backlog, self._pool.backlog.postponed
        if not pool.config.backfill or (backlog.awake_hosts and postponed.lines):
            backlog.wake_all()  # without backfill, a newcomer must meet whoever is ahead
        if backlog.awake_hosts:
            if pool.borrowers:
                make_safe(self._decision, self._scheduler, pool)
            self._serve_claimants()
        if backlog.awake_hosts == pool.layout.everything and pool.hold_scopes:
            self._awake = backlog.awake_hosts  # so that what these owners do needs no further pass
            self._serve_hold_owners(pool.stages()[0])
        self._awake, lines = backlog.take_awake()
        for line in lines if self._awake else ():
            self._awake |= pool.layout.of_queue(line.shape.queue)
        awake = None if self._awake else lines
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

    def _serve_hold_owners(self, stage: Stage) -> None:
        """Those of its tier and priority, once."""
        if stage in self._owners_served:
            return
        self._owners_served.add(stage)
        scopes = self._pool.hold_scopes
        owners = sorted(
            (
                name
                for name, scope in scopes.items()
                if scope.stage == stage and (scope.hosts & self._awake or not scope.hosts)
            ),
            key=lambda name: scopes[name].owner.first_seq,
        )
        if owners:
            (self._serve_spot_owners if TIERS[stage.tier] is Tier.SPOT else self._serve_owners)(owners)

    def _serve_owners(self, owners: list[str]) -> None:
        pool, holds, waiting = self._pool, self._scheduler.holds, []
        for name in owners:
            shape = pool.backlog.shape_of(owner := self._resources[name])
            if change := holds.give_way(owner, shape) or holds.review(owner, shape):
                self._act(owner, change)
                self._must_start_again |= isinstance(change, GiveWay)
            if (owner := self._resources[name]).hold:
                verdict = self._judge(owner, shape) if self._may_have_room(owner, shape) else _NO_ROOM
                self._act(owner, verdict)
                waiting += [(owner, shape)] if isinstance(verdict, Wait) else []
        for owner, shape in waiting:
            if self._only_windows_hold_back(owner, shape):
                self._opportunities.count_for(owner)
                self._must_start_again |= self._opportunities.has_ended_a_window
        for _, shape in waiting if not pool.config.backfill else ():
            self._barred |= pool.reservations.open_to(shape)

    def _may_have_room(self, owner: Resource, shape: Shape) -> bool:
        """A count that spares most owners a search in most passes."""
        pool = self._pool
        hosts = pool.capacity.with_room(int(shape.needs[-1].chips)).bit_count()
        return (hosts * pool.layout.chips_per_host >= shape.whole_chips and hosts > 0) or pool.may_preempt(shape)

    def _serve_spot_owners(self, owners: list[str]) -> None:
        for owner in [self._resources[name] for name in owners]:
            shape = self._pool.backlog.shape_of(owner)
            verdict = self._judge(owner, shape)
            self._act(owner, (isinstance(verdict, Wait) and self._scheduler.spot_holds.review(owner, shape)) or verdict)

    def _serve(self, lines: set[Line] | None) -> None:
        """These lines, or else all."""
        pool = self._pool
        for stage in pool.stages() if lines is None else sorted({stage_of(each.shape) for each in lines}):
            if lines is None and not self._must_start_again:
                self._serve_hold_owners(stage)
            if not self._must_start_again:
                self._serve_stage(stage, lines)
        if self._must_start_again:
            pool.backlog.wake_hosts(self._awake or pool.layout.everything)
        else:
            self._opportunities.state_misses()
            pool.capacity_changed = False

    def _serve_stage(self, stage: Stage, lines: set[Line] | None) -> None:
        pool, tier = self._pool, TIERS[stage.tier]
        sizes: list[Size] = []
        for queue, of_queue in pool.backlog.stages.get(stage, {}).items() if lines is None else ():
            sizes += of_queue if pool.layout.of_queue(queue) & self._awake else ()
        vacant = self._vacant(stage) if sizes or lines else 0
        sizes = self._with_a_chance(sizes, vacant)
        if not (sizes or lines):
            return
        order = FairShare(
            self._scheduler.standings, pool, tier, self._decision.now, partial(self._sieve, vacant=vacant)
        )
        order.sizes.update(sizes)
        for line in lines or ():
            if stage_of(line.shape) == stage:
                order.add(line)
        holds = dict(pool.holds_of(tier))
        while (lines is not None or order.sizes) and (candidate := order.pop()):
            events = len(self._decision.events)
            if self._consider(candidate, order, vacant) and candidate.group:
                self._add_next_line(candidate, order)
            if pool.holds_of(tier) != holds or self._opportunities.has_ended_a_window:
                self._must_start_again = True
                return
            if len(self._decision.events) > events:
                order.sizes = set(self._with_a_chance(order.sizes, vacant))

    def _vacant(self, stage: Stage) -> HostSet:
        """Where a hold is to be had."""
        tier, priority = TIERS[stage.tier], -stage.negated_priority
        if tier is Tier.SPOT:
            return self._scheduler.spot_holds.vacant(priority)
        return self._pool.open_for_a_hold(tier, priority)

    def _vacant_for(self, shape: Shape, vacant: HostSet) -> HostSet:
        """Work that has had its turn gets a hold only against another share, in `passing.py`."""
        return 0 if shape.level or not vacant else self._pool.reservations.open_to(shape) & vacant

    def _add_next_line(self, candidate: Candidate, order: FairShare) -> None:
        assert candidate.group is not None
        if not candidate.group.has_had_several_lines:
            return
        self._in_order.add(candidate.line)
        for line in candidate.group.in_order(after=candidate.rank):
            if line not in self._in_order:
                order.add(line, group=candidate.group)
                return

    def _with_a_chance(self, sizes: Iterable[Size], vacant: HostSet) -> list[Size]:
        return [size for size in sizes if self._has_a_chance(size, vacant, size.is_simple or size.shape.is_simple)]

    def _has_a_chance(self, size: Size, vacant: HostSet, may_search: bool = True) -> bool:
        """Of room or of a hold, for any line of the size."""
        pool, shape = self._pool, size.shape
        if size not in pool.backlog.sizes:
            return False
        if not pool.config.backfill:
            return bool(pool.reservations.open_to(shape) & ~self._barred)
        if size in self._chances:
            return self._chances[size]
        holdable = self._vacant_for(shape, vacant)
        if holdable and (
            shape.tier is not Tier.SPOT or not may_search or self._scheduler.spot_holds.could_serve(shape, holdable)
        ):
            return True
        if shape.whole_chips > pool.capacity.free_chips and not pool.may_preempt(shape):
            return False
        if not may_search:
            return True
        hosts = self._usable_by(size)
        is_enough = hosts.bit_count() * pool.layout.chips_per_host >= max(1, shape.whole_chips)
        is_proved = size.is_graded and len(shape.needs) == 1 and shape.whole_chips <= pool.layout.chips_per_host
        self._chances[size] = chance = is_enough and (is_proved or self._scheduler.search.fits(shape, hosts))
        return chance

    def _usable_by(self, size: Size) -> HostSet:
        """The hosts on which any request of the size might start."""
        if (hosts := self._usable.get(size)) is None:
            pool, shape = self._pool, size.shape
            capacity = self._scheduler.search.within_reach(shape)
            if hosts := capacity.with_room(int(shape.needs[-1].chips)) & pool.reservations.open_to(shape):
                hosts &= ~self._out_of_reach(size)
            if hosts and size.is_graded and shape.needs[0] == shape.needs[-1]:
                hosts = pool.backlog.grades[size].with_room_for_any(capacity, shape.needs[0], hosts)
            self._usable[size] = hosts
        return hosts

    def _sieve(self, size: Size, vacant: HostSet, misses: tuple[Grade, ...] = ()) -> Sieve[Rank] | None:
        """A request that does not fit is still worth judging if it could get a hold, or stop others from passing."""
        if not size.is_graded:
            return None
        pool, shape = self._pool, size.shape
        grades = pool.backlog.grades[size]
        may_wait_usefully = not pool.config.backfill or self._vacant_for(shape, vacant)
        if may_wait_usefully or shape.needs[0] != shape.needs[-1]:
            return Sieve(grades, None, misses)
        if size not in self._sieves:
            capacity = self._scheduler.search.within_reach(shape)
            self._sieves[size] = Sieve(grades, rooms_on(capacity, shape.needs[0], self._usable_by(size)))
        return Sieve(grades, self._sieves[size].rooms, misses) if misses else self._sieves[size]

    def _out_of_reach(self, size: Size) -> HostSet:
        """The hosts that not even the shortest request of the size may use."""
        shape, now, shortest = size.shape, self._decision.now, self._pool.backlog.shortest_limit(size)
        kind = shape.tier, shape.project, shape.priority, shape.queue, shape.resumable, shortest
        if (hosts := self._unreachable.get(kind)) is None:
            preempted_at = now if shape.tier is Tier.SPOT or shape.resumable else None
            done_at = None if shortest is None else now + shortest
            hosts = self._unreachable[kind] = cut_off(self._scheduler.limits.cutoffs(shape), done_at, preempted_at)
        return hosts

    def _consider(self, candidate: Candidate, order: FairShare, vacant: HostSet) -> bool:
        """Whether its share's later lines of the same size could fare better."""
        rank, _, _, line, done_by, group, misses = candidate
        size = group.size if group else size_of(line.shape)
        search = self._scheduler.search
        if not size.is_simple and self._judged and (search.is_over_budget or search.misses >= MISSES_IN_A_PASS):
            if self._barred_when_cut_short is None:
                self._barred_when_cut_short = self._barred
            return False
        self._judged.add(line)
        has_vacancy = bool(self._vacant_for(line.shape, vacant))
        if (self._barred or not has_vacancy) and not self._has_a_chance(size, vacant):
            order.sizes.discard(size)
            return False
        if rank in line.ranks:  # or else it has started, as another of its line's candidates
            resource = line.stand_ins.get(rank.name) or self._resources[rank.name]
            shape = line.shape_of(resource)
            verdict = self._serve_request(resource, shape, may_hold=has_vacancy and done_by is None)
            if isinstance(verdict, Wait):
                if verdict.reason is WaitReason.QUOTA and shape.chips:
                    return False
                if done_by is None and not (misses and self._pool.config.backfill):
                    self._let_wait(shape, resource, line, order, verdict)
                if not size.is_graded or len(misses) == _MISSES_IN_A_LINE:
                    return True
                misses += (line.grade_of[rank.name],)
        if line.ranks:
            order.add(line, done_by, sieve=self._sieve(size, vacant if done_by is None else 0, misses))
        return True

    def _serve_request(self, resource: Resource, shape: Shape, may_hold: bool) -> Verdict:
        verdict = self._judge(resource, shape, may_hold)
        if not isinstance(verdict, Wait):
            verdict = hold_for_the_passed(self._scheduler, resource, shape) or verdict
            self._act(resource, verdict)
        return verdict

    def _judge(self, resource: Resource, shape: Shape, may_hold: bool = False) -> Verdict:
        return self._scheduler.judge(resource, shape, self._barred, may_preempt(self._decision, resource), may_hold)

    def _act(self, resource: Resource, verdict: Verdict) -> None:
        if not isinstance(verdict, Wait):
            act(self._decision, resource, verdict)
            self._scheduler.forget()
            self._chances.clear()
            self._usable.clear()
            self._sieves.clear()

    def _let_wait(self, shape: Shape, resource: Resource, line: Line, order: FairShare, wait: Wait) -> None:
        pool, search, has_quota = self._pool, self._scheduler.search, wait.reason is not WaitReason.QUOTA
        group = pool.opportunities.of(line)
        if group and has_quota and self._opportunities.is_due(group) and self._only_windows_hold_back(resource, shape):
            self._opportunities.count_for_group(group)
        zone = pool.reservations.open_to(shape)
        if not pool.config.backfill:
            self._barred |= zone if has_quota and search.fits_once_emptied(shape, zone) else 0
            return
        if not pool.backlog.limits:
            return
        cutoffs = self._scheduler.limits.cutoffs(shape, resource)
        preempted_at = self._decision.now if shape.tier is Tier.SPOT or shape.resumable else None
        for time in sorted({cutoff.time for cutoff in cutoffs if cutoff.time is not None}):
            gap = zone & ~cut_off(cutoffs, time, preempted_at)
            if search.fits(line.shape, gap):  # a shorter one could fill it
                sieve = self._sieve(size_of(line.shape), 0)
                order.add(line, time, sieve=sieve)
                if pool.may_preempt(shape):
                    order.add(line, time - pool.preemption_time, sieve=sieve)

    def _only_windows_hold_back(self, resource: Resource, shape: Shape) -> bool:
        if shape.relaxed is None:
            return False
        allowed = self._scheduler.limits.to_start(resource, shape).allowed & ~self._barred
        return self._scheduler.search.fits(shape.relaxed, allowed)


def _by_rank(lines: set[Line]) -> dict[Line, None]:
    waiting = (line for line in lines if line.ranks)
    return dict.fromkeys(sorted(waiting, key=lambda line: (line.ranks[0], line.preference(line.ranks[0]))))
