"""Preemption: victims get notice, and their chips are promised to the one request that they make way for."""

from sliceq.core.index.layout import HostSet, host_set
from sliceq.core.index.occupancy import lost_work
from sliceq.core.index.pool import PoolIndex
from sliceq.core.index.shape import Shape, shape_of
from sliceq.core.lifecycle import attempts
from sliceq.core.lifecycle.decision import Decision
from sliceq.core.policy.limits import Access
from sliceq.core.policy.victims import VictimSearch
from sliceq.core.state.timing import known_end
from sliceq.model.events import ClaimChanged
from sliceq.model.lifecycle import Reason, State
from sliceq.model.resource import Claim, Placement, Resource
from sliceq.model.times import from_seconds, to_rfc3339

_EARLY_STARTERS = 8
"""While there are no more preemptors than this, each also takes other chips that come free before its own."""


def preempt(decision: Decision, pool: PoolIndex, resource: Resource, shape: Shape, allowed: HostSet) -> bool:
    if decision.broken_claims[resource.name] > 1:
        return False  # with no notice, a claim that keeps breaking could go round for ever within one instant
    preemption = VictimSearch(pool, shape, allowed, decision.now).run()
    if preemption is None:
        return False
    start = decision.now
    for victim in preemption.victims:
        if victim.state is not State.SUSPENDING:
            deadline = decision.now + from_seconds(pool.config.notice_seconds)
            victim = decision.move(
                victim,
                State.SUSPENDING,
                Reason.PREEMPTED,
                deadline=to_rfc3339(min(deadline, victim.ends_at or deadline)),
                preemptor=resource.name,
                lost_chip_millis=lost_work(victim, decision.now),
            )
        start = max(start, known_end(victim, pool.config) or start)
    victims = tuple(victim.name for victim in preemption.victims)
    claim = Claim(pool.placement(resource.spec, preemption.packing), victims, decision.now, start)
    decision.note(resource, ClaimChanged(resource.uid, claim))
    return True


def settle_claims(decision: Decision, pool: PoolIndex, access: Access) -> None:
    """Starts the preemptors that can start, and drops the claims that can no longer be honoured."""
    resources = decision.location.resources
    early = pool.claimants if len(pool.claimants) <= _EARLY_STARTERS else set()
    names, pool.claims_to_check = pool.claims_to_check | early, set()
    for name in sorted(names, key=lambda name: resources[name].first_seq):
        _settle(decision, pool, access, resources[name], name in early)


def _settle(decision: Decision, pool: PoolIndex, access: Access, resource: Resource, may_go_elsewhere: bool) -> None:
    claim, shape = resource.claim, shape_of(resource)
    assert claim is not None
    hosts = host_set(host for host, _ in pool.shares(claim.placement))
    victims = (decision.location.resources.get(name) for name in claim.victims)
    is_due = not any(victim and victim.state is State.SUSPENDING and victim.since <= claim.time for victim in victims)
    if hosts & ~access.hosts_but_for_holds(resource, shape) or not access.within_quota(resource):
        placement, is_due = None, True
    elif is_due and shape.constraint is None:
        placement = claim.placement
    elif is_due or may_go_elsewhere:
        placement = _search_again(pool, resource, shape, hosts | access.hosts(resource, shape), hosts)
    else:
        return
    if placement:
        attempts.start(decision, resource, placement)
    elif is_due:
        decision.broken_claims[resource.name] += 1
        decision.note(resource, ClaimChanged(resource.uid))


def _search_again(
    pool: PoolIndex, resource: Resource, shape: Shape, allowed: HostSet, promised: HostSet
) -> Placement | None:
    """With its promised chips counted as free. Tags may have moved since, so a constraint is judged afresh."""
    with pool.as_if_unpromised([resource]):
        packing = pool.finder.now(shape, promised) or pool.finder.now(shape, allowed)
    return pool.placement(resource.spec, packing) if packing else None
