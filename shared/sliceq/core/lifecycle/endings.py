"""How an attempt ends, from what was asked of it and what its agents say; and the outcome that a job then has."""

from itertools import takewhile
from typing import NamedTuple

from msgspec.structs import replace

from sliceq.core.state.progress import has_job_stopped, runs_job_on
from sliceq.core.state.timing import is_timed_by_keeper
from sliceq.model.causes import Cause
from sliceq.model.errors import Code, Error, ErrorReason
from sliceq.model.jobs import Outcome, OutcomeStatus
from sliceq.model.lifecycle import REQUEUE_REASONS, Reason, State
from sliceq.model.resource import Resource, attempt_of, hosts_in
from sliceq.model.status import ended_by_sliceq
from sliceq.model.times import MINUTE, SECOND, Millis


class Ending(NamedTuple):
    reason: Reason | None
    cause: str | None = None


_JOB_ENDED = Ending(Reason.RELEASED, Cause.JOB_ENDED)
_RETRY = Ending(Reason.PREEMPTED, Cause.RETRY)
_REQUEUED = Ending(Reason.PREEMPTED, Cause.REQUEUED)
_VANISHED = Ending(Reason.HOST_LOST, Cause.JOB_VANISHED)
_HOST_FAULT = Ending(Reason.HOST_LOST, Cause.HOST_FAULT)

_MOST_VANISHINGS = 4

_BY_ITSELF = (OutcomeStatus.SUCCEEDED, OutcomeStatus.FAILED, OutcomeStatus.OUT_OF_MEMORY)


def retry_backoff(retried: int) -> Millis:
    return min(2 * SECOND << retried, 5 * MINUTE)


def pause_before_next(resource: Resource, ending: Ending) -> Millis:
    if ending == _RETRY:
        return retry_backoff(resource.retried)
    vanishings = _vanishings(resource, ending)
    return retry_backoff(vanishings - 2) if vanishings > 1 else 0


def keeps_vanishing(resource: Resource, ending: Ending) -> Error | None:
    """A job can kill its own keeper, or crash its host, and would then be queued again for ever."""
    if _vanishings(resource, ending) < _MOST_VANISHINGS:
        return None
    why = "the job may be killing the process that keeps it, or crashing its hosts"
    return Error(
        Code.FAILED_PRECONDITION,
        f"{_MOST_VANISHINGS} attempts in a row vanished, so it is not queued again; {why}",
        ErrorReason.KEEPS_VANISHING,
    )


def _vanishings(resource: Resource, ending: Ending) -> int:
    """In a row, up to this attempt. A pod that is evicted vanishes too, but not by its own doing."""
    if ending != _VANISHED or not is_timed_by_keeper(resource):
        return 0
    ends = (step for step in reversed(resource.history) if step.state is State.SUSPENDING)
    return len(list(takewhile(lambda step: step.cause == Cause.JOB_VANISHED, ends)))


def reported_ending(resource: Resource) -> Ending | None:
    """Of a running attempt, if what its agents have said ends it."""
    progress = resource.progress
    assert progress is not None
    if (outcome := progress.outcome) and (outcome.status is not OutcomeStatus.SUCCEEDED or has_job_stopped(resource)):
        if outcome.status in _BY_ITSELF:
            return _by_itself(resource, outcome)
        # An agent ends a job at its limit even while it is cut off, and by a clock of its own.
        is_time_over = outcome.status is OutcomeStatus.CANCELLED and resource.ends_at is not None
        return Ending(Reason.RUN_TIME_OVER) if is_time_over else _VANISHED
    gone = set(hosts_in(resource.placement)).difference(progress.running)
    if not all(runs_job_on(resource, host) for host in gone):
        return _VANISHED
    return Ending(Reason.RUN_TIME_OVER, Cause.IDLE) if len(progress.idle) == len(progress.running) else None


def _by_itself(resource: Resource, outcome: Outcome) -> Ending:
    """With no job, it was killed for what a command of `exec` took of a shared GPU."""
    job = resource.spec.job
    may_retry = job is not None and resource.retried < job.retries and attempt_of(resource).ended_by is None
    return _RETRY if may_retry and outcome.status is OutcomeStatus.FAILED else _JOB_ENDED


def final_ending(resource: Resource) -> Ending:
    """Once its chips are free. What came while it was SUSPENDING may overrule why it began to be."""
    ending, outcome = Ending(resource.reason, resource.cause), resource.progress and resource.progress.outcome
    if outcome and ending in (_JOB_ENDED, _RETRY):
        if _had_host_fault(resource) and outcome.status is not OutcomeStatus.SUCCEEDED:
            return _HOST_FAULT  # its other hosts failed first, for want of that one
        is_lost = outcome.status is OutcomeStatus.HOST_LOST
        return Ending(Reason.HOST_LOST) if is_lost else _by_itself(resource, outcome)
    if outcome and _beat_the_order_to_stop(resource, outcome) and ending.reason is not Reason.DELETED:
        return _by_itself(resource, outcome)
    ended_by = attempt_of(resource).ended_by
    if ended_by is Reason.RUN_TIME_OVER or (ended_by and ending == _REQUEUED):
        return Ending(ended_by)
    return ending


def _beat_the_order_to_stop(resource: Resource, outcome: Outcome) -> bool:
    """A failure proves it only on a request's one host. On several, it may come of a peer's end."""
    if outcome.status is OutcomeStatus.SUCCEEDED:
        return has_job_stopped(resource)
    return outcome.status in _BY_ITSELF and len(hosts_in(resource.placement)) == 1


def queues_again(resource: Resource, ending: Ending) -> bool:
    may_requeue = resource.spec.requeue or _had_host_fault(resource)
    is_wanted = ending in (_RETRY, _REQUEUED) or (may_requeue and ending.reason in REQUEUE_REASONS)
    return is_wanted and attempt_of(resource).ended_by is None and not keeps_vanishing(resource, ending)


def _had_host_fault(resource: Resource) -> bool:
    return resource.progress is not None and resource.progress.fault is not None


def outcome_of(resource: Resource, ending: Ending, error: Error | None) -> Outcome:
    reported = resource.progress and resource.progress.outcome
    if reported and ending in (_JOB_ENDED, _RETRY):
        return reported
    status = ended_by_sliceq(*ending)
    if reported and error and ending.reason is Reason.DRIVER_FAILED:  # its hosts know only that it was called off
        return replace(reported, status=status, message=reported.message or error.message)
    return replace(reported, status=status) if reported else Outcome(status, message=error.message if error else None)
