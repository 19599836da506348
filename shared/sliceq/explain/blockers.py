"""Who has what a waiting request needs."""

from sliceq.core.index.shape import shape_of
from sliceq.core.policy.holds import soonest_hosts
from sliceq.core.state.timing import known_end
from sliceq.explain.reasons import Reasons
from sliceq.model.lifecycle import State
from sliceq.model.resource import Resource
from sliceq.model.times import Millis
from sliceq.model.waiting import WaitReason


def leaves_at(reasons: Reasons, blocker: Resource) -> Millis | None:
    return known_end(blocker, reasons.pool.config) if blocker.placement or blocker.claim else None


def blockers(reasons: Reasons, resource: Resource, reason: WaitReason) -> list[Resource]:
    """Those that leave soonest first."""
    found = {each.name: each for each in _unordered(reasons, resource, reason) if each is not resource}
    return sorted(found.values(), key=lambda each: (leaves_at(reasons, each) or float("inf"), each.first_seq))


def _unordered(reasons: Reasons, resource: Resource, reason: WaitReason) -> list[Resource]:
    pool, resources = reasons.pool, reasons.location.resources
    hold_owners = [resources[name] for name in pool.holds]
    match reason:
        case WaitReason.NOT_YET_VALID | WaitReason.BACKOFF:
            return []
        case WaitReason.PREEMPTING:
            assert resource.claim is not None
            victims = (resources.get(name) for name in resource.claim.victims)
            return [victim for victim in victims if victim and victim.state is State.SUSPENDING]
        case WaitReason.QUOTA:
            account = resource.project, resource.spec.tier
            return [r for r in (*pool.occupancy.occupants(), *hold_owners) if (r.project, r.spec.tier) == account]
        case WaitReason.BEHIND:
            zone = pool.reservations.open_to(shape_of(resource))
            ahead = [owner for owner in hold_owners if pool.holds[owner.name] & zone and owner is not resource]
            return ahead + reasons.claimants() or reasons.head()
    return _on_the_hosts_that_it_waits_for(reasons, resource)


def _on_the_hosts_that_it_waits_for(reasons: Reasons, resource: Resource) -> list[Resource]:
    """Those of its hold; without one, those that a hold would take."""
    pool, shape, wanted = reasons.pool, shape_of(resource), resource.hold
    if not wanted:
        hosts = reasons.access.hosts_but_for_holds(resource, shape)
        emptied = reasons.access.once_emptied(shape, hosts)
        wanted = soonest_hosts(pool, resource, emptied, hosts) if emptied else {}
    short = (
        pool.layout.numbers[host]
        for host, chips in wanted.items()
        if pool.capacity.free[pool.layout.numbers[host]] < chips
    )
    return [occupant for host in short for occupant in pool.occupancy.on(host)]
