"""Judges one waiting request. It changes nothing, so a pass and an explanation can both ask it."""

import math

from msgspec.structs import replace

from sliceq.core.index.layout import HostSet, union
from sliceq.core.index.location import Location
from sliceq.core.index.pool import PoolIndex
from sliceq.core.index.shape import Shape, tags_of_others
from sliceq.core.placement.result import GaveUp, Packing
from sliceq.core.placement.search import Search
from sliceq.core.policy.claims import ClaimRules
from sliceq.core.policy.holds import HoldRules
from sliceq.core.policy.limits import HostLimits, Hosts
from sliceq.core.policy.order import Standings
from sliceq.core.policy.quota import Quota
from sliceq.core.policy.spot_holds import SpotHoldRules
from sliceq.core.policy.turns import TurnRules
from sliceq.core.policy.verdicts import Preempt, Start, Verdict, Wait
from sliceq.core.policy.victims import VictimSearch
from sliceq.model.causes import Cause
from sliceq.model.lifecycle import Reason
from sliceq.model.resource import Resource, Tier
from sliceq.model.sizes import NONE, Resources
from sliceq.model.times import Millis
from sliceq.model.waiting import WaitReason


def not_yet(resource: Resource, has_dependencies: bool) -> Wait:
    """Why it is out of the running."""
    if resource.spec.paused:
        return Wait(WaitReason.NOT_YET_VALID, Cause.PAUSED)
    if resource.blocked:
        return Wait(WaitReason.NOT_YET_VALID, Cause.DEPENDENCY if has_dependencies else Cause.ARRAY_LIMIT)
    if resource.cause == Cause.RETRY:
        return Wait(WaitReason.BACKOFF, Cause.RETRY)
    return Wait(WaitReason.BACKOFF if resource.reason is Reason.DRIVER_FAILED else WaitReason.NOT_YET_VALID)


class Scheduler:
    """For one pool at one instant. Requests of one shape share the work, until `forget` is called."""

    def __init__(self, location: Location, pool: PoolIndex, now: Millis) -> None:
        self.location = location
        self.pool = pool
        self.now = now
        self.search = Search(pool)
        self.standings = Standings(location, pool, now)
        self.limits = HostLimits(location, pool, now, self.standings)
        self.quota = Quota(location, pool, self.limits, self.search, self.standings)
        self.holds = HoldRules(location, pool, self.limits, self.quota, self.search, self.standings)
        self.spot_holds = SpotHoldRules(location, pool, self.limits, self.quota, self.search)
        self.claims = ClaimRules(location, pool, self.limits, self.quota, self.search)
        self.turns = TurnRules(pool, self.limits, self.quota, self.search, self.standings)
        self._known: dict[Shape, list[tuple[object, Start | Preempt | Wait]]] = {}

    def judge(
        self, resource: Resource, shape: Shape, barred: HostSet = 0, may_preempt: bool = True, may_hold: bool = False
    ) -> Verdict:
        """The first rule that applies gives the verdict. `barred` hosts are for requests further ahead."""
        if resource.is_out_of_the_running:
            return not_yet(resource, bool(self.location.awaited_by(resource)))
        if resource.claim:
            return self.claims.judge(resource, shape)
        may_preempt = may_preempt and self.pool.may_preempt(shape)
        if over_quota := self.quota.judge(resource):
            is_full = may_preempt and over_quota.cause is not Cause.OLDER_REQUEST and over_quota.limit
            return (is_full and self.turns.for_quota(resource, shape, is_full)) or over_quota
        asking = self.turns.with_turns(resource, shape) if may_preempt else shape
        verdict = self._judge_room(resource, asking, barred, may_preempt and self.pool.may_preempt(asking))
        is_offered = may_hold and isinstance(verdict, Wait)
        return (is_offered and self.rules_for_holds(shape.tier).offer(resource, shape)) or verdict

    def rules_for_holds(self, tier: Tier) -> HoldRules | SpotHoldRules:
        return self.spot_holds if tier is Tier.SPOT else self.holds

    def why(self, resource: Resource) -> Wait:
        """Of a request that waits although passes have been made. If it could go, only the order is against it."""
        shape = self.pool.backlog.shape_of(resource)
        verdict = self.judge(resource, shape)
        if isinstance(verdict, Wait):
            return self._naming_what_is_short(shape, self._naming_maintenance(resource, shape, verdict))
        if resource.claim:
            return Wait(WaitReason.PREEMPTING)
        cause = Cause.NEXT_PASS if self.pool.config.backfill else Cause.NO_BACKFILL
        return Wait(WaitReason.BEHIND, cause, self.limits.open_hosts(resource, shape))

    def forget(self) -> None:
        """The pool has changed."""
        self._known.clear()
        self.turns.forget()

    def _naming_maintenance(self, resource: Resource, shape: Shape, wait: Wait) -> Wait:
        """If it would fit on those hosts as they are. A pass has no use for this, so it does not look."""
        if wait.cause is None and wait.reason is not WaitReason.NOT_YET_VALID and wait.reason is not WaitReason.BACKOFF:
            hosts = 0
            for window in self.limits.maintenance_in_the_way(resource, shape):
                hosts |= window.hosts & self.pool.reservations.zone_of(shape)
            if hosts and self.search.fits(shape, wait.hosts | hosts):
                return Wait(wait.reason, Cause.MAINTENANCE, wait.hosts)
        return wait

    def _naming_what_is_short(self, shape: Shape, wait: Wait) -> Wait:
        """If its chips are there, but not with enough of something else. Each test asks for more than the last."""
        is_for_room = wait.cause is None and wait.reason in (WaitReason.CAPACITY, WaitReason.FRAGMENTED)
        if not (is_for_room and self.pool.layout.counts_more_than_chips):
            return wait
        needs = shape.needs
        with_cores = tuple(replace(need, named=replace(need.named, memory_mib=NONE)) for need in needs)
        uncapped = tuple(replace(need, core_caps=()) for need in with_cores)
        only_chips = tuple(replace(need, named=Resources(NONE, NONE)) for need in uncapped)
        tests = ((only_chips, None), (uncapped, Cause.CORES), (with_cores, Cause.QUEUE_CORES), (needs, Cause.MEMORY))
        for asked, cause in tests:
            if not self.search.fits(replace(shape.unconstrained(), needs=asked), wait.hosts):
                return Wait(WaitReason.CAPACITY, cause, wait.hosts) if cause else wait
        return wait

    def _judge_room(
        self, resource: Resource, shape: Shape, barred: HostSet, may_preempt: bool
    ) -> Start | Preempt | Wait:
        pool = self.pool
        if shape.whole_chips > pool.capacity.free_chips and not (may_preempt or pool.claims.claimants):
            return Wait(
                WaitReason.CAPACITY, None, self.limits.open_hosts(resource, shape)
            )  # a full pool needs no search
        to_start = _less(self.limits.to_start(resource, shape), barred)
        to_preempt = _less(self.limits.to_preempt(resource, shape), barred) if may_preempt else None
        case, known = (to_start, to_preempt, resource.failed_hosts), self._known.setdefault(shape, [])
        for known_case, verdict in known:  # a large set of hosts is slow to hash, and quick to compare
            if known_case == case:
                return verdict
        known.append((case, self._look_for_room(resource, shape, to_start, to_preempt)))
        return known[-1][1]

    def _look_for_room(
        self, resource: Resource, shape: Shape, to_start: Hosts, to_preempt: Hosts | None
    ) -> Start | Preempt | Wait:
        result = self.search.now(shape, to_start.allowed)
        if result.packing:
            return Start(self._on_better_hosts(resource, shape, to_start.allowed) or result.packing)
        if to_preempt and (preempt := self._victims(shape, to_preempt.allowed)):
            return preempt
        if cause := self._kept_for_others(resource, shape, to_start, to_preempt):
            return Wait(WaitReason.BEHIND, cause, to_start.open)
        return Wait(
            self._lack(shape, to_start, to_preempt),
            Cause.SEARCH_GAVE_UP if isinstance(result, GaveUp) else None,
            to_start.open,
        )

    def _victims(self, shape: Shape, allowed: HostSet) -> Preempt | None:
        return VictimSearch(self.pool, self.search, shape, allowed, self.now).run()

    def _on_better_hosts(self, resource: Resource, shape: Shape, allowed: HostSet) -> Packing | None:
        """Away from hosts that failed it, and as spot from those that it would soon have to leave."""
        pool = self.pool
        shunned = pool.layout.set_of(resource.failed_hosts) if resource.failed_hosts else 0
        if shape.tier is Tier.SPOT and not shunned and not shape.constraints:
            shunned = ~pool.reservations.unreserved | pool.hosts_on_hold()
        return self.search.now(shape, allowed & ~shunned).packing if allowed & shunned else None

    def _kept_for_others(
        self, resource: Resource, shape: Shape, to_start: Hosts, to_preempt: Hosts | None
    ) -> Cause | None:
        """What it is behind, if it would fit were it the only one that waits."""
        pool = self.pool
        is_kept_out = any(hosts and hosts.open != hosts.allowed for hosts in (to_start, to_preempt))
        if is_kept_out and self._fits_on_open_hosts(shape, to_start, to_preempt):
            on_hold = pool.hosts_on_hold(but_for=resource.name)
            if shape.tier is Tier.SPOT:
                on_hold |= union(pool.spot_holds.values())
            cause = Cause.HOLD if on_hold & to_start.open else Cause.CLAIM
        elif self._fits_but_for_claims(shape, to_start):
            cause = Cause.CLAIM
        else:
            return None
        return cause if pool.config.backfill else Cause.NO_BACKFILL

    def _lack(self, shape: Shape, to_start: Hosts, to_preempt: Hosts | None) -> WaitReason:
        if shape.constraints:
            plain = shape.unconstrained()
            if self._fits_on_open_hosts(plain, to_start, to_preempt) or self._fits_but_for_claims(plain, to_start):
                return WaitReason.CONSTRAINT
        is_short = self.pool.capacity.free_on(to_start.open) < math.ceil(shape.chips)
        return WaitReason.CAPACITY if is_short else WaitReason.FRAGMENTED

    def _fits_on_open_hosts(self, shape: Shape, to_start: Hosts, to_preempt: Hosts | None) -> bool:
        if self.search.now(shape, to_start.open).packing:
            return True
        if to_preempt and tags_of_others(shape):  # whether it fits then depends on who the victims are
            return self._victims(shape, to_preempt.open) is not None
        return to_preempt is not None and self.search.fits(shape, to_preempt.open)

    def _fits_but_for_claims(self, shape: Shape, to_start: Hosts) -> bool:
        pool = self.pool
        return bool(
            pool.claims.claimants and self.search.on(pool.occupancy.without_claims(), shape, to_start.open).packing
        )


def _less(hosts: Hosts, barred: HostSet) -> Hosts:
    return Hosts(hosts.open, hosts.allowed & ~barred) if barred else hosts
