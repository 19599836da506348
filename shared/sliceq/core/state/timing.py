"""The instants at which something happens to a request by itself."""

from sliceq.core.state.windows import next_relaxation
from sliceq.model.fleet import AgentDriver, Driver, Fleet, KubernetesDriver, Pool, SimulatedDriver
from sliceq.model.lifecycle import QUEUED, State
from sliceq.model.resource import Resource, Spec, Tier
from sliceq.model.times import SECOND, Millis, earliest, from_seconds

_BEFORE_A_LEAP: Millis = 10 * SECOND
"""A clock that is seen this close below the time that it was set back from has come there by itself."""


def takes_turns(spec: Spec, pool: Pool) -> bool:
    return spec.resumable and pool.turn_seconds is not None and spec.tier is not Tier.RESERVED


def longest_in_pool(spec: Spec, pool: Pool) -> Millis | None:
    if pool.max_run_seconds is None or spec.limit_is_forced or takes_turns(spec, pool):
        return None
    return from_seconds(pool.max_run_seconds)


def run_limit(spec: Spec, pool: Pool) -> Millis | None:
    """The longest that it may stay ACTIVE: in one attempt, or if it is resumable in all of them together."""
    policy, limit = spec.policy, spec.max_run
    if not (limit or spec.terminate_at or takes_turns(spec, pool)):
        usual = pool.default_run_seconds
        limit = (policy and policy.default_run) or (from_seconds(usual) if usual else None)
    in_queue = policy.max_run if policy and not spec.limit_is_forced else None
    return earliest(limit, longest_in_pool(spec, pool), in_queue)


def time_left(spec: Spec, pool: Pool) -> Millis | None:
    """Of its run limit, for its present or its next attempt."""
    limit = run_limit(spec, pool)
    return limit and max(1, limit - spec.time_used)


def has_an_end(spec: Spec, pool: Pool) -> bool:
    return spec.terminate_at is not None or run_limit(spec, pool) is not None


def notice_of(spec: Spec, pool: Pool) -> Millis:
    notice = spec.policy.notice if spec.policy else None
    return from_seconds(pool.notice_seconds) if notice is None else notice


def safe_for(resource: Resource, pool: Pool) -> Millis | None:
    """How long after ACTIVE it can first be preempted. None if it never can."""
    if resource.tier is Tier.SPOT:
        return from_seconds(pool.min_run_seconds)
    if takes_turns(resource.spec, pool):
        return from_seconds(max(pool.min_run_seconds, pool.turn_seconds or 0))
    return None


def run_end(spec: Spec, pool: Pool, active_at: Millis) -> Millis | None:
    limit = time_left(spec, pool)
    return earliest(spec.terminate_at, None if limit is None else active_at + limit)


def driver_times(driver: Driver | None) -> tuple[Millis, Millis]:
    """How long a start and a stop take. A program's times are unknown, and count as nothing."""
    if isinstance(driver, SimulatedDriver):
        return from_seconds(driver.start_seconds), from_seconds(driver.stop_seconds)
    return 0, 0


def time_to_stop(spec: Spec, pool: Pool) -> Millis:
    """How long its chips may wait for its work to stop. Others count on what can be preempted to keep the notice."""
    timeout = spec.stop_timeout or (notice_of(spec, pool) if spec.job else 0)
    if timeout and (spec.tier is Tier.SPOT or spec.borrow or takes_turns(spec, pool)):
        return min(timeout, notice_of(spec, pool))
    return timeout


def preemption_time(fleet: Fleet, pool_name: str) -> Millis:
    """The longest, whichever queue the victims are in."""
    pool = fleet.pools[pool_name]
    queues = [*(fleet.queues[name] for name in fleet.queues_of(pool_name)), *fleet.qos.values()]
    notice = max([pool.notice_seconds, *(queue.notice_seconds or 0 for queue in queues)])
    return from_seconds(notice) + driver_times(pool.driver)[1]


def free_again(spec: Spec, pool: Pool, placed_at: Millis) -> Millis | None:
    """When the chips of a request that is placed then are free again, by its declared limit."""
    start, stop = driver_times(pool.driver)
    end = run_end(spec, pool, placed_at + start)
    return None if end is None else max(end, placed_at + start) + time_to_stop(spec, pool) + stop


def known_end(resource: Resource, pool: Pool) -> Millis | None:
    """When the chips that it holds, or is promised, are free again at the latest."""
    if resource.claim:
        return free_again(resource.spec, pool, resource.claim.start)
    if resource.state is State.PROVISIONING:
        return free_again(resource.spec, pool, resource.since)
    stop = driver_times(resource.driver)[1]
    if resource.state is not State.ACTIVE:
        return (resource.deadline or resource.since) + stop
    return None if resource.ends_at is None else resource.ends_at + time_to_stop(resource.spec, pool) + stop


def is_timed_by_keeper(resource: Resource) -> bool:
    """Its host says when its run limit is over. The keeper there knows how long it has run, whatever the date is."""
    return isinstance(resource.driver, AgentDriver) and not isinstance(resource.driver, KubernetesDriver)


def expiry(resource: Resource) -> Millis | None:
    """When it stops being worth starting."""
    return earliest(None if resource.was_active else resource.spec.valid_until, resource.spec.terminate_at)


def next_opening(resource: Resource) -> Millis | None:
    """Of an alternative."""
    spec = resource.spec
    return min((spec.arrival + each.after for each in spec.alternatives if each.after > resource.opened), default=None)


def next_timer(resource: Resource) -> Millis | None:
    timer = _next_in_lifecycle(resource)
    if resource.spec.alternatives and resource.state in QUEUED:
        timer = earliest(timer, next_opening(resource))
    return earliest(timer, resource.standing.until) if resource.standing else timer


def _next_in_lifecycle(resource: Resource) -> Millis | None:
    if waiting := resource.waiting:
        spec = resource.spec
        if spec.valid_until is None and spec.terminate_at is None and spec.constraint is None:
            return waiting.not_before
        return earliest(waiting.not_before, expiry(resource), next_relaxation(resource), waiting.next_offer)
    if (attempt := resource.current_attempt) is None:
        return None
    if resource.state is State.ACTIVE:
        if attempt.uncorrected:
            return earliest(attempt.ends_at, attempt.uncorrected.time - _BEFORE_A_LEAP)
        return None if attempt.ends_at is None or is_timed_by_keeper(resource) else attempt.ends_at
    return attempt.deadline if attempt.order is None else None
