"""What happens when a timer comes due."""

from sliceq.core.lifecycle import attempts, dependencies, maintenance
from sliceq.core.lifecycle.decision import Decision
from sliceq.core.lifecycle.sizes import in_events
from sliceq.core.state.opportunities import with_own_misses
from sliceq.core.state.standing import standing_now
from sliceq.core.state.timing import expiry, next_opening
from sliceq.core.state.windows import relaxed_by_time
from sliceq.model.errors import Code, Error, ErrorReason
from sliceq.model.events import (
    AlternativesOpened,
    BecameEligible,
    OfferDue,
    ReservationsChanged,
    StandingChanged,
    Updated,
    WindowsChanged,
)
from sliceq.model.lifecycle import Reason, State
from sliceq.model.names import location_subject
from sliceq.model.resource import Resource, Uncorrected
from sliceq.model.times import Millis, to_rfc3339


def fire_due(decision: Decision) -> None:
    location = decision.location
    if location.next_reservation_change is not None and location.next_reservation_change <= decision.now:
        decision.emit(location_subject(location.name), ReservationsChanged())
        maintenance.clear_hosts(decision)
        attempts.fail_the_impossible(decision)
    while location.timers.first and (name := location.timers.due(decision.now)):
        _fire(decision, location.resources[name])
    if location.offers.first and (counters := location.offers.all_due(decision.now)):
        for some in in_events(counters):
            decision.emit(location_subject(location.name), OfferDue(some))
    if decision.new_milestones or decision.moved_tasks:
        dependencies.tell_dependants(decision)
    while (removal := location.next_removal()) and removal[0] <= decision.now:
        attempts.remove(decision, location.resources[removal[1]], Reason.RETENTION_OVER)


def _fire(decision: Decision, resource: Resource) -> None:
    expires = expiry(resource)
    if resource.standing and _is_due(resource.standing.until, decision):
        review_standing(decision, resource)
    elif resource.current_attempt and (uncorrected := resource.current_attempt.uncorrected):
        _settle_limit(decision, resource, uncorrected)
    elif resource.state is State.ACTIVE:
        attempts.suspend(decision, resource, Reason.RUN_TIME_OVER)
    elif resource.state is State.SUSPENDING:
        attempts.end_notice(decision, resource)
    elif expires is not None and _is_due(expires, decision):
        error = Error(
            Code.DEADLINE_EXCEEDED, f"it expired at {to_rfc3339(expires)}, before it could start", ErrorReason.EXPIRED
        )
        decision.move(resource, State.FAILED, Reason.EXPIRED, error=error)
    elif _is_due(resource.not_before, decision):
        decision.note(resource, BecameEligible(resource.uid))
    elif _is_due(next_opening(resource), decision):
        decision.note(resource, AlternativesOpened(resource.uid))
    else:
        decision.note(
            resource,
            WindowsChanged(resource.uid, relaxed_by_time(with_own_misses(decision.location, resource), decision.now)),
        )


def _settle_limit(decision: Decision, resource: Resource, uncorrected: Uncorrected) -> None:
    """If the clock has leapt to where it was, it was wrong to set it back, and the limit ends when it did before."""
    spec, ends_at = resource.spec, uncorrected.ends_at if decision.now >= uncorrected.time else resource.ends_at
    settled = Updated(
        uid=resource.uid,
        priority=spec.priority,
        paused=spec.paused,
        pause_cause=resource.pause_cause,
        max_run=spec.max_run,
        limit_is_forced=spec.limit_is_forced,
        first=spec.first,
        ends_at=None if ends_at is None else to_rfc3339(ends_at),
    )
    decision.note(resource, settled)


def _is_due(instant: Millis | None, decision: Decision) -> bool:
    return instant is not None and instant <= decision.now


def review_standing(decision: Decision, resource: Resource) -> None:
    pool = decision.location.fleet.pools.get(resource.spec.pool)
    if (standing := standing_now(resource, pool, decision.now) if pool else None) != resource.standing:
        decision.note(resource, StandingChanged(resource.uid, standing))


def end_silent(decision: Decision, until: Millis) -> None:
    heartbeats = decision.location.heartbeats
    while name := heartbeats.due(until):
        heartbeats.set(name, None)
        attempts.end(decision, decision.location.resources[name], Reason.HEARTBEAT_LOST)
