"""The instants at which something happens to a request by itself."""

from sliceq.model.fleet import Pool
from sliceq.model.lifecycle import QUEUED, State
from sliceq.model.resource import Resource, Spec
from sliceq.model.times import Millis, earliest, from_seconds


def run_limit(spec: Spec, pool: Pool) -> Millis | None:
    """The longest that one attempt may stay ACTIVE."""
    return earliest(spec.max_run, None if pool.max_run_seconds is None else from_seconds(pool.max_run_seconds))


def run_end(spec: Spec, pool: Pool, active_at: Millis) -> Millis | None:
    limit = run_limit(spec, pool)
    return earliest(spec.terminate_at, None if limit is None else active_at + limit)


def expiry(resource: Resource) -> Millis | None:
    """When it stops being worth starting."""
    return earliest(None if resource.was_active else resource.spec.valid_until, resource.spec.terminate_at)


def next_timer(resource: Resource) -> Millis | None:
    if resource.state in QUEUED:
        return earliest(resource.not_before, expiry(resource))
    if resource.state is State.ACTIVE:
        return resource.ends_at
    if resource.state is State.SUSPENDING and resource.order is None:
        return resource.deadline
    return None
