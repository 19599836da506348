"""What happens when a timer comes due."""

from sliceq.core.lifecycle import attempts, dependencies
from sliceq.core.lifecycle.decision import Decision
from sliceq.core.lifecycle.sizes import in_events
from sliceq.core.state.opportunities import with_own_misses
from sliceq.core.state.timing import expiry
from sliceq.core.state.windows import relaxed_by_time
from sliceq.model.errors import Code, Error
from sliceq.model.events import BecameEligible, OfferDue, ReservationsChanged, WindowsChanged
from sliceq.model.lifecycle import Reason, State
from sliceq.model.names import location_subject
from sliceq.model.resource import Resource
from sliceq.model.times import Millis, to_rfc3339


def fire_due(decision: Decision) -> None:
    location = decision.location
    if location.next_reservation_change is not None and location.next_reservation_change <= decision.now:
        decision.emit(location_subject(location.name), ReservationsChanged())
        attempts.fail_the_impossible(decision)
    while location.timers.first and (name := location.timers.due(decision.now)):
        _fire(decision, location.resources[name])
    if location.offers.first and (counters := location.offers.all_due(decision.now)):
        for some in in_events(counters):
            decision.emit(location_subject(location.name), OfferDue(some))
    if decision.news:
        dependencies.follow_news(decision)
    while (removal := location.next_removal()) and removal[0] <= decision.now:
        attempts.remove(decision, location.resources[removal[1]], Reason.RETENTION_OVER)


def _fire(decision: Decision, resource: Resource) -> None:
    expires = expiry(resource)
    if resource.state is State.ACTIVE:
        attempts.suspend(decision, resource, Reason.RUN_TIME_OVER)
    elif resource.state is State.SUSPENDING:
        attempts.end_notice(decision, resource)
    elif expires is not None and expires <= decision.now:
        error = Error(Code.DEADLINE_EXCEEDED, f"it expired at {to_rfc3339(expires)}, before it could start")
        decision.move(resource, State.FAILED, Reason.EXPIRED, error=error)
    elif resource.not_before is not None and resource.not_before <= decision.now:
        decision.note(resource, BecameEligible(resource.uid))
    else:
        decision.note(
            resource,
            WindowsChanged(resource.uid, relaxed_by_time(with_own_misses(decision.location, resource), decision.now)),
        )


def end_silent(decision: Decision, until: Millis) -> None:
    heartbeats = decision.location.heartbeats
    while name := heartbeats.due(until):
        heartbeats.set(name, None)
        attempts.end(decision, decision.location.resources[name], Reason.HEARTBEAT_LOST)
