"""When work is warned, told to stop and killed, and how it is said to have ended."""

from math import inf
from typing import NamedTuple

from msgspec.structs import replace

from sliceq.hosts.messages import Ending
from sliceq.model.jobs import OutcomeStatus
from sliceq_agent.keeping.ipc import Deadlines


class Schedule(NamedTuple):
    warn: float
    terminate: float
    kill: float


def schedule(deadlines: Deadlines, began: float, told: float, warning_seconds: float | None) -> Schedule:
    """`told` is when it was ordered to stop, or infinity. The limit holds even if no such order gets through."""
    limit = inf if deadlines.limit is None else deadlines.limit
    kill = limit + deadlines.notice_seconds if deadlines.kill is None else deadlines.kill
    if warning_seconds is None:
        return Schedule(inf, min(limit, told), kill)
    warn = limit - warning_seconds
    if warn <= began:  # it would come before the job can catch it
        warn = (began + limit) / 2
    if told >= warn:
        return Schedule(warn, min(limit, told), kill)
    # Nobody knows of a notice beforehand, so the warning takes the first part of it.
    return Schedule(told, min(limit, told + min(warning_seconds, max(0, kill - told) / 2)), kill)


def renewed(old: Deadlines, new: Deadlines, now: float) -> Deadlines:
    """A limit that is moved into the past takes effect now, so that the job still has its notice."""
    if new.limit is None or new.limit >= now:
        return new
    return replace(new, limit=now if old.limit is None else min(old.limit, now))


def ending_of(code: int, was_stopped: bool, ran_out_of_memory: bool) -> Ending:
    """`code` is the exit code, or the negative of a signal."""
    if was_stopped:
        status = OutcomeStatus.CANCELLED
    elif code == 0:
        status = OutcomeStatus.SUCCEEDED
    else:
        status = OutcomeStatus.OUT_OF_MEMORY if ran_out_of_memory else OutcomeStatus.FAILED
    return Ending(status=status, exit_code=code) if code >= 0 else Ending(status=status, signal=-code)


def lost(message: str) -> Ending:
    return Ending(status=OutcomeStatus.HOST_LOST, message=message)
