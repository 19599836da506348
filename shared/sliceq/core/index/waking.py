"""Which changes to a request call for another look at all that wait.

Every change does, unless it is named here as one that helps nobody. So a change that was overlooked costs a pass,
and leaves no request asleep.
"""

from sliceq.core.index.layout import HostSet, host_set, union
from sliceq.core.index.occupancy import footprint
from sliceq.core.index.owners import Owners, is_charged
from sliceq.core.index.pool import PoolIndex, has_new_terms
from sliceq.core.index.shape import priority_of
from sliceq.core.index.stand_ins import is_in_the_queue, makeup_of, stand_ins_of
from sliceq.model.lifecycle import State
from sliceq.model.resource import Resource, Tier


def wake(owners: Owners, pools: dict[str, PoolIndex], old: Resource | None, new: Resource | None) -> None:
    """Once the indexes have taken the change in."""
    either = new or old
    assert either is not None
    spec = either.spec
    if (pool := pools.get(spec.pool)) and not _helps_nobody(pool, old, new):
        pool.backlog.wake_hosts(_hosts_affected(pool, old, new))
    if old and (spec.alternatives or spec.borrow or old.spec is not spec) and makeup_of(old) != makeup_of(new):
        for name in {each.spec.pool for each in _lines_left(old, either)}.intersection(pools):
            pools[name].backlog.wake_all()
    if owners.are_limited and old and is_charged(old) and not is_charged(new) and _counts_in_all_pools(owners, old):
        for pool in pools.values():
            pool.backlog.wake_all()


def _lines_left(old: Resource, new: Resource) -> list[Resource]:
    """Others may have stood back for it there."""
    return [old, *stand_ins_of(old)] if old.spec is not new.spec and is_in_the_queue(old) else stand_ins_of(old)


def _counts_in_all_pools(owners: Owners, resource: Resource) -> bool:
    return any(limits.running for _, limits in owners.limits_of(resource))


def _hosts_affected(pool: PoolIndex, old: Resource | None, new: Resource | None) -> HostSet:
    """Only queues that have some of these need a look. A quota or a tag can reach any host."""
    either, layout = old or new, pool.layout
    assert either is not None
    is_local = not (
        either.spec.tags or either.spec.borrow or either.claim or pool.shares.limits_of(either, either.tier)
    )
    if not (layout.queues and is_local and (is_charged(old) or is_charged(new))):
        return layout.everything
    hosts = 0
    for each in filter(None, (old, new)):
        hosts |= host_set(layout.numbers[part.host] for part in footprint(each))
        if each.hold is not None:
            hosts |= pool.rivals_of(each.spec.queue)
    holds = (*pool.holds.values(), *pool.spot_holds.values())
    return hosts | union(on_hold for on_hold in holds if on_hold & hosts)  # they may start at another time


def _helps_nobody(pool: PoolIndex, old: Resource | None, new: Resource | None) -> bool:
    if old and (old.hold is not None or old.claim):
        return False
    if old and old.placement:
        return new is not None and _only_makes_progress(pool, old, new)
    if new and new.hold is not None:
        return False
    if new and new.placement:
        return _only_takes_room(pool, new)
    if new and is_in_the_queue(new):
        return not (pool.holds and pool.shares.of(new).takes_turns_with_teammates)  # for whom a hold may give way
    return not (old and is_in_the_queue(old)) or bool(new and new.claim)


def _only_takes_room(pool: PoolIndex, started: Resource) -> bool:
    """A constraint may have waited for its tags, and a hold that does not bind it may have to move."""
    priority = priority_of(started.spec)
    if started.spec.tags or (pool.spot_holds and started.tier is not Tier.SPOT):
        return False
    lower = (
        hosts for owner, hosts in pool.holds_of(started.tier).items() if pool.hold_scopes[owner].priority < priority
    )
    return not any(hosts >> pick.host & 1 for hosts in lower for pick in pool.picks_of(started))


def _only_makes_progress(pool: PoolIndex, old: Resource, new: Resource) -> bool:
    """It keeps its chips on the same terms. Work that is leaving may complete a preemption."""
    if not new.placement or (new.state is State.SUSPENDING and pool.occupancy.preemptible):
        return False
    return old.state is not new.state or not has_new_terms(old, new)
