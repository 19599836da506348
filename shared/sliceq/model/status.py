"""A request's status: what its state, reason and cause amount to, in one word for people."""

from enum import StrEnum

from sliceq.model.causes import Cause
from sliceq.model.jobs import OutcomeStatus
from sliceq.model.lifecycle import Reason, State
from sliceq.model.resource import Resource


class Status(StrEnum):
    QUEUED = "QUEUED"
    STARTING = "STARTING"
    RUNNING = "RUNNING"
    STOPPING = "STOPPING"
    SUCCEEDED = "SUCCEEDED"
    FAILED = "FAILED"
    CANCELLED = "CANCELLED"
    TIMED_OUT = "TIMED_OUT"
    PREEMPTED = "PREEMPTED"
    HOST_LOST = "HOST_LOST"
    OUT_OF_MEMORY = "OUT_OF_MEMORY"
    RELEASED = "RELEASED"
    """It had no job, ran, and was given back."""


UNFINISHED = {
    State.CREATING: Status.QUEUED,
    State.ACCEPTED: Status.QUEUED,
    State.WAITING_FOR_RESOURCES: Status.QUEUED,
    State.PROVISIONING: Status.STARTING,
    State.ACTIVE: Status.RUNNING,
    State.SUSPENDING: Status.STOPPING,
}
"""These follow from the state alone, so anyone may know them. How a request ended is for its project to see."""

_ENDED_FOR = {
    Reason.PREEMPTED: OutcomeStatus.PREEMPTED,
    Reason.HOST_LOST: OutcomeStatus.HOST_LOST,
    Reason.RUN_TIME_OVER: OutcomeStatus.TIMED_OUT,
    Reason.EXPIRED: OutcomeStatus.TIMED_OUT,
    Reason.UNSATISFIABLE: OutcomeStatus.FAILED,
    Reason.DRIVER_FAILED: OutcomeStatus.FAILED,
}


def ended_by_sliceq(reason: Reason | None, cause: str | None) -> OutcomeStatus:
    """Of an attempt or a wait that did not end by its job's own exit."""
    if reason is None or (reason is Reason.PREEMPTED and cause == Cause.REQUEUED):
        return OutcomeStatus.CANCELLED
    return _ENDED_FOR.get(reason, OutcomeStatus.CANCELLED)


def status_of(resource: Resource) -> Status:
    if resource.state in UNFINISHED:
        return UNFINISHED[resource.state]
    if resource.outcome:
        return Status(resource.outcome.status)
    return Status.RELEASED if resource.has_succeeded else Status(ended_by_sliceq(resource.reason, resource.cause))
