"""Clears hosts for their maintenance windows."""

from sliceq.core.index.layout import numbers_in
from sliceq.core.index.pool import PoolIndex
from sliceq.core.index.reservations import MaintenanceWindow
from sliceq.core.lifecycle import attempts
from sliceq.core.lifecycle.decision import Decision
from sliceq.core.state.timing import driver_times, known_end, safe_for
from sliceq.model.causes import Cause
from sliceq.model.fleet import Pool
from sliceq.model.lifecycle import RUNNING, Reason, State
from sliceq.model.resource import Resource
from sliceq.model.times import Millis


def is_in_the_way(resource: Resource, pool: Pool, window_start: Millis, now: Millis) -> bool:
    """Of work on a window's hosts. A slow start can make it later than its limit suggested."""
    if resource.state is State.PROVISIONING and window_start <= now:
        return True
    return resource.state in RUNNING and ((end := known_end(resource, pool)) is None or end > window_start)


def in_the_way(pool: PoolIndex, window: MaintenanceWindow, now: Millis) -> list[Resource]:
    found = {each.first_seq: each for host in numbers_in(window.hosts) for each in pool.occupancy.on(host)}
    return [found[seq] for seq in sorted(found) if is_in_the_way(found[seq], pool.config, window.start, now)]


def clear_hosts(decision: Decision) -> None:
    for pool in decision.location.pools.values():
        for window in pool.reservations.maintenance:
            for resource in in_the_way(pool, window, decision.now) if window.notice <= decision.now else ():
                if safe_for(resource, pool.config) is not None:
                    gone_by = max(decision.now, window.start - driver_times(pool.config.driver)[1])
                    attempts.give_notice(decision, resource, gone_by, Cause.MAINTENANCE)
                elif window.start <= decision.now:
                    attempts.suspend(decision, resource, Reason.HOST_LOST, Cause.MAINTENANCE)
