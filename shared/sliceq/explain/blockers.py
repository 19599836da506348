"""Who has what a waiting request needs."""

from typing import assert_never

from sliceq.core.index.needs import needs_of
from sliceq.core.index.shape import priority_of
from sliceq.core.policy.limits import needs_on_hold
from sliceq.core.policy.lineup import Lineup
from sliceq.core.policy.order import claimants_in_order
from sliceq.core.policy.scheduler import Scheduler
from sliceq.core.policy.verdicts import Wait
from sliceq.core.state.timing import known_end
from sliceq.model.lifecycle import State
from sliceq.model.resource import Resource, Tier
from sliceq.model.times import Millis
from sliceq.model.waiting import WaitReason


def leaves_at(scheduler: Scheduler, blocker: Resource) -> Millis | None:
    return known_end(blocker, scheduler.pool.config) if blocker.placement or blocker.claim else None


def blockers(scheduler: Scheduler, lineup: Lineup, resource: Resource, wait: Wait) -> list[Resource]:
    """Those that leave soonest first."""
    found = {each.name: each for each in _unordered(scheduler, lineup, resource, wait) if each is not resource}
    return sorted(found.values(), key=lambda each: (leaves_at(scheduler, each) or float("inf"), each.first_seq))


def _unordered(scheduler: Scheduler, lineup: Lineup, resource: Resource, wait: Wait) -> list[Resource]:
    pool, resources = scheduler.pool, scheduler.location.resources
    holds = dict(pool.holds_that_bind(resource.tier, priority_of(resource.spec)))
    if resource.tier is Tier.SPOT:
        holds |= pool.holds
    match wait.reason:
        case WaitReason.NOT_YET_VALID | WaitReason.BACKOFF:
            return []
        case WaitReason.PREEMPTING:
            assert resource.claim is not None
            victims = (resources.get(name) for name in resource.claim.victims)
            return [victim for victim in victims if victim and victim.state is State.SUSPENDING]
        case WaitReason.QUOTA:
            assert wait.limit is not None
            charged = (resources[each.name] for each in pool.shares.charges(wait.limit).values())
            return [each for each in charged if each.tier in wait.limit.tiers]
        case WaitReason.BEHIND:
            zone = pool.reservations.open_to(pool.backlog.shape_of(resource))
            ahead = [resources[name] for name, hosts in holds.items() if hosts & zone and name != resource.name]
            ahead += claimants_in_order(scheduler.location, pool.claims.claimants)
            return ahead or [resources[name] for name in filter(None, [lineup.first()])]
        case WaitReason.CAPACITY | WaitReason.FRAGMENTED | WaitReason.CONSTRAINT:
            return _on_the_hosts_that_it_waits_for(scheduler, resource, wait)
        case _:
            assert_never(wait.reason)


def _on_the_hosts_that_it_waits_for(scheduler: Scheduler, resource: Resource, wait: Wait) -> list[Resource]:
    """Those of its hold; without one, those that a hold would take."""
    pool = scheduler.pool
    wanted = resource.hold or scheduler.holds.choose_hosts(resource, pool.backlog.shape_of(resource), wait.hosts)
    occupants, needs = [], needs_of(resource)
    for name, chips in wanted.items():
        host, own = pool.layout.numbers[name], needs_on_hold(needs, chips, pool.layout)
        if own is None or not pool.capacity.rooms[host].takes(own):
            occupants += pool.occupancy.on(host)
    if resource.spec.tier is not Tier.SPOT:
        holds = pool.holds_that_bind(resource.tier, priority_of(resource.spec))
        occupants += [scheduler.location.resources[n] for n, hosts in holds if hosts & pool.layout.set_of(wanted)]
    return occupants + scheduler.limits.carriers_in_the_way(resource)
