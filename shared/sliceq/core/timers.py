"""What happens when a request's time comes."""

from sliceq.core import attempts
from sliceq.core.timing import expiry
from sliceq.core.turn import Turn
from sliceq.core.windows import relaxed_by_time
from sliceq.model.errors import Code, Error
from sliceq.model.events import BecameEligible, DriverOrdered, ReservationsTurned, WindowsChanged
from sliceq.model.lifecycle import Reason, State
from sliceq.model.names import location_subject
from sliceq.model.resource import Action, Resource
from sliceq.model.times import Millis, to_rfc3339


def fire_due(turn: Turn) -> None:
    location = turn.location
    if location.next_turn is not None and location.next_turn <= turn.now:
        turn.emit(location_subject(location.name), ReservationsTurned())
        attempts.fail_the_impossible(turn)
    while name := location.timers.due(turn.now):
        _fire(turn, location.resources[name])
    while name := location.finished.due(turn.now - location.retention):
        attempts.remove(turn, location.resources[name], Reason.RETENTION_OVER)


def _fire(turn: Turn, resource: Resource) -> None:
    expires = expiry(resource)
    if resource.state is State.ACTIVE:
        attempts.suspend(turn, resource, Reason.RUN_TIME_OVER)
    elif resource.state is State.SUSPENDING:
        attempts.carry_on(turn, turn.note(resource, DriverOrdered(resource.uid, Action.STOP)))
    elif expires is not None and expires <= turn.now:
        error = Error(Code.DEADLINE_EXCEEDED, f"it expired at {to_rfc3339(expires)}, before it could start")
        turn.move(resource, State.FAILED, Reason.EXPIRED, error=error)
    elif resource.not_before is not None and resource.not_before <= turn.now:
        turn.note(resource, BecameEligible(resource.uid))
    else:
        turn.note(resource, WindowsChanged(resource.uid, relaxed_by_time(resource, turn.now)))


def end_silent(turn: Turn, until: Millis) -> None:
    heartbeats = turn.location.heartbeats
    while name := heartbeats.due(until):
        heartbeats.set(name, None)
        attempts.end(turn, turn.location.resources[name], Reason.HEARTBEAT_LOST)
