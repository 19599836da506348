"""Which changes to a request call for another look at all that wait.

Every change does, unless it is named here as one that helps nobody. So a change that was overlooked costs a pass,
and leaves no request asleep.
"""

from sliceq.core.index.pool import PoolIndex, has_new_terms
from sliceq.core.index.shares import is_charged
from sliceq.core.index.stand_ins import is_in_the_queue, makeup_of, stand_ins_of
from sliceq.model.fleet import Fleet
from sliceq.model.lifecycle import State
from sliceq.model.resource import Resource, Tier


def wake(fleet: Fleet, pools: dict[str, PoolIndex], old: Resource | None, new: Resource | None) -> None:
    """Once the indexes have taken the change in."""
    either = new or old
    assert either is not None
    spec = either.spec
    if (pool := pools.get(spec.pool)) and not _helps_nobody(pool, old, new):
        pool.backlog.wake_all()
    if old and (spec.alternatives or spec.borrow or old.spec is not spec) and makeup_of(old) != makeup_of(new):
        for name in {each.spec.pool for each in _lines_left(old, either)}.intersection(pools):
            pools[name].backlog.wake_all()
    if len(pools) > 1 and is_charged(old) and not is_charged(new) and _counts_in_all_pools(fleet, either):
        for pool in pools.values():
            pool.backlog.wake_all()


def _lines_left(old: Resource, new: Resource) -> list[Resource]:
    """Others may have stood back for it there."""
    return [old, *stand_ins_of(old)] if old.spec is not new.spec and is_in_the_queue(old) else stand_ins_of(old)


def _counts_in_all_pools(fleet: Fleet, resource: Resource) -> bool:
    terms = fleet.project(resource.project)
    return bool(terms and terms.per_owner and terms.per_owner.running)


def _helps_nobody(pool: PoolIndex, old: Resource | None, new: Resource | None) -> bool:
    if old and (old.hold is not None or old.claim):
        return False
    if old and old.placement:
        return new is not None and _only_makes_progress(pool, old, new)
    if new and new.placement:
        return _only_takes_room(pool, new)
    if new and is_in_the_queue(new):
        return not (pool.holds and pool.shares.of(new).takes_turns_with_teammates)  # for whom a hold may give way
    return not (old and is_in_the_queue(old)) or bool(new and new.claim)


def _only_takes_room(pool: PoolIndex, started: Resource) -> bool:
    """A constraint may have waited for its tags, and spot's hold may have to move."""
    return not started.spec.tags and not (pool.spot_holds and started.tier is not Tier.SPOT)


def _only_makes_progress(pool: PoolIndex, old: Resource, new: Resource) -> bool:
    """It keeps its chips on the same terms. Work that is leaving may complete a preemption."""
    if not new.placement or (new.state is State.SUSPENDING and pool.occupancy.preemptible):
        return False
    return old.state is not new.state or not has_new_terms(old, new)
