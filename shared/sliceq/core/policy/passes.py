"""A scheduling pass over one pool.

Preemptors and the owners of holds go first, since they have had their decision. Then, tier by tier and in
order, each request starts if it fits, else preempts if it may, else gets the hold if that is vacant.
"""

from collections.abc import Sequence

from sliceq.core.index.layout import HostSet
from sliceq.core.index.pool import PoolIndex
from sliceq.core.index.queue import Line, Rank, rank_of
from sliceq.core.index.reservations import cut_off
from sliceq.core.index.shape import Shape, shape_of
from sliceq.core.lifecycle.attempts import start
from sliceq.core.lifecycle.decision import Decision
from sliceq.core.placement.constraint_filter import OtherTags
from sliceq.core.placement.packing import Packing
from sliceq.core.policy.claims import preempt, settle_claims
from sliceq.core.policy.holds import Holds
from sliceq.core.policy.limits import Access
from sliceq.core.policy.order import Candidate, Order
from sliceq.core.state.windows import after_misses, counts_opportunities, relaxed_by_misses
from sliceq.model.events import WindowsChanged
from sliceq.model.lifecycle import QUEUED
from sliceq.model.resource import Resource, Tier
from sliceq.model.times import SECOND

OFFER_INTERVAL = 10 * SECOND

_TIERS = tuple(Tier)


def run_pass(decision: Decision, pool: PoolIndex) -> None:
    _Pass(decision, pool).run()


class _Pass:
    def __init__(self, decision: Decision, pool: PoolIndex) -> None:
        self._decision = decision
        self._pool = pool
        self._resources = decision.location.resources
        self._access = Access(decision.location, pool, decision.now)
        self._holds = Holds(decision, pool, self._access)
        self._chances: dict[Shape, bool] = {}
        self._no_room: set[tuple[Shape, HostSet]] = set()
        self._no_victims: set[tuple[Shape, HostSet]] = set()
        self._barred: HostSet = 0
        """Without backfill: the hosts that a request further ahead is waiting for."""
        self._missing_out: dict[str, None] = {}
        """Their misses are stated at the end, so that a pass that starts again counts once."""
        self._start_again = False
        """A hold changed hands or a window ended, so what was decided so far may not stand."""

    def run(self) -> None:
        pool = self._pool
        if pool.queue.all_awake or not pool.config.backfill:  # without it, a newcomer must meet whoever is ahead
            self._serve_those_with_a_turn()
            pool.queue.all_awake = True
        shapes = pool.queue.take_awake()
        for tier in sorted({shape.tier for shape in shapes}, key=_TIERS.index):
            if not self._start_again:
                self._serve(tier, [shape for shape in shapes if shape.tier is tier])
        if self._start_again:
            pool.queue.all_awake = True
            return
        for name in self._missing_out:
            resource = self._resources[name]
            if resource.state in QUEUED and not resource.claim:
                offer = self._decision.now + OFFER_INTERVAL
                self._decision.note(resource, WindowsChanged(resource.uid, after_misses(resource, 1), offer))
        pool.capacity_changed = False

    def _serve_those_with_a_turn(self) -> None:
        if self._pool.claimants:
            settle_claims(self._decision, self._pool, self._access)
        waiting = []
        for name in sorted(self._pool.holds):
            owner = self._holds.review(self._resources[name])
            if owner.hold and not self._place(owner, shape_of(owner)):
                waiting.append(owner)
        for owner in waiting:
            self._count_an_opportunity(shape_of(owner), [rank_of(owner)])
        for owner in waiting if not self._pool.config.backfill else ():
            self._barred |= self._pool.reservations.open_to(shape_of(owner))

    def _serve(self, tier: Tier, shapes: list[Shape]) -> None:
        order = Order(self._pool.usage, tier, self._decision.now)
        vacant = 0 if tier is Tier.SPOT else self._holds.unheld_zones()
        for shape in shapes:
            if self._is_worth_a_look(shape, vacant):
                for line in self._pool.queue.shapes.get(shape, {}).values():
                    order.add(line)
        holds = dict(self._pool.holds)
        while not self._start_again and (candidate := order.pop()):
            self._consider(candidate, order, vacant)
            self._start_again |= self._pool.holds != holds

    def _is_worth_a_look(self, shape: Shape, vacant: HostSet) -> bool:
        """One test for all of a shape's requests, so that a full pool's queue is not gone through."""
        pool = self._pool
        zone = pool.reservations.open_to(shape)
        if zone & vacant or not pool.config.backfill or counts_opportunities(shape.constraint, shape.steps):
            return True
        if sum(shape.sizes) > pool.capacity.free_chips and not pool.occupancy.spot_occupants:
            return False
        if shape not in self._chances:
            widest = zone & ~cut_off(self._access.cutoffs(shape), self._decision.now)
            self._chances[shape] = self._fits(shape._replace(constraint=None) if shape.constraint else shape, widest)
        return self._chances[shape]

    def _consider(self, candidate: Candidate, order: Order, vacant: HostSet) -> None:
        rank, _, line, done_by = candidate
        resource, shape = self._resources[rank.name], line.shape
        zone = self._pool.reservations.open_to(shape)
        if not zone & ~self._barred or not self._is_worth_a_look(shape, vacant):
            return
        if rank not in line.ranks:  # it has started, as another of its line's candidates
            order.add(line, done_by)
        elif not self._access.within_quota(resource):
            return
        elif self._place(resource, shape):
            self._chances.clear()
            order.add(line, done_by)
        elif done_by is None:
            self._let_wait(resource, line, order, bool(zone & vacant))

    def _let_wait(self, resource: Resource, line: Line, order: Order, hold_is_vacant: bool) -> None:
        shape = line.shape
        if hold_is_vacant and self._holds.offer(resource, shape):
            return
        self._count_an_opportunity(shape, line.ranks)
        if not self._pool.config.backfill:
            zone = self._pool.reservations.open_to(shape)
            self._barred |= zone if self._pool.finder.could_once_emptied(shape, zone) else 0
            return
        cutoffs = self._access.cutoffs(shape)
        for time in sorted({cutoff.time for cutoff in cutoffs if cutoff.time is not None}):
            if self._fits(shape, self._pool.reservations.open_to(shape) & ~cut_off(cutoffs, time)):
                order.add(line, time)
                if self._pool.occupancy.spot_occupants:
                    order.add(line, time - self._access.preemption_time())

    def _place(self, resource: Resource, shape: Shape) -> bool:
        """Starts it, or preempts for it."""
        pool = self._pool
        allowed = self._access.hosts(resource, shape) & ~self._barred
        if not self._no_room or (shape, allowed) not in self._no_room:  # a set of hosts is slow to hash
            if packing := self._best_packing(resource, shape, allowed):
                start(self._decision, resource, pool.placement(resource.spec, packing))
                return True
            self._no_room.add((shape, allowed))
        if not pool.may_preempt(shape.tier):
            return False
        allowed = self._access.hosts_to_preempt_on(resource, shape) & ~self._barred
        if (shape, allowed) not in self._no_victims:
            if preempt(self._decision, pool, resource, shape, allowed):
                return True
            self._no_victims.add((shape, allowed))
        return False

    def _best_packing(self, resource: Resource, shape: Shape, allowed: HostSet) -> Packing | None:
        """If it can, away from hosts that failed it, and as spot from those that it would soon have to leave."""
        pool = self._pool
        packing = pool.finder.now(shape, allowed)
        shunned = pool.layout.set_of(resource.failed_hosts)
        if shape.tier is Tier.SPOT and not shunned and shape.constraint is None:
            shunned = ~pool.reservations.unreserved | pool.held_hosts()
        return (packing and allowed & shunned and pool.finder.now(shape, allowed & ~shunned)) or packing

    def _fits(self, shape: Shape, allowed: HostSet) -> bool:
        """Now, or by preempting."""
        pool = self._pool
        capacity = pool.occupancy.without_yielding()[0] if pool.may_preempt(shape.tier) else pool.capacity
        return pool.finder.on(capacity, shape, allowed & pool.capacity.up, OtherTags.NOW) is not None

    def _count_an_opportunity(self, shape: Shape, ranks: Sequence[Rank]) -> None:
        """If only their windows hold these requests back, each ends a window that is used up, or else misses.

        A pass counts if it is the request's first, follows freed chips, or is its own timer's.
        """
        if not counts_opportunities(shape.constraint, shape.steps):
            return
        if not self._fits(shape.relaxed(), self._access.hosts(self._resources[ranks[0].name], shape) & ~self._barred):
            return
        for resource in [self._resources[rank.name] for rank in ranks]:
            if resource.next_offer is None or self._pool.capacity_changed:
                if relaxed := relaxed_by_misses(resource, self._decision.now):
                    self._decision.note(resource, WindowsChanged(resource.uid, relaxed))
                    self._start_again = True
                else:
                    self._missing_out[resource.name] = None
