"""Tells the host's faults from the job's, when a job cannot start."""

import errno

from sliceq.hosts.messages import Ending, Fault
from sliceq.model.causes import Cause
from sliceq.model.jobs import OutcomeStatus

_SHORTAGES = frozenset({errno.ENOMEM, errno.EMFILE, errno.ENFILE, errno.ENOBUFS})
_LIMITS = frozenset({errno.ENOSPC, errno.EDQUOT, errno.EAGAIN})
"""In a step that the job has chosen, these are limits of its own folder or account."""
_BROKEN_MOUNTS = frozenset({errno.ESTALE, errno.EIO, errno.ENOTCONN, errno.EHOSTDOWN, errno.ETIMEDOUT, errno.EUCLEAN})


def of_hosts_step(what: str, error: OSError) -> Fault:
    reason = f"cannot {what}: {error.strerror or error}"
    return Fault(cause=Cause.NO_ROOM, reason=reason) if error.errno in _SHORTAGES | _LIMITS else lasting(reason)


def of_jobs_step(error: OSError) -> Fault | None:
    """Everyone can read a host's reason, so it leaves out the job's paths."""
    if error.errno in _SHORTAGES | _BROKEN_MOUNTS:
        return of_hosts_step("reach a job's folder, log or program", error)
    return None


def lasting(reason: str) -> Fault:
    return Fault(cause=Cause.START_FAILED, reason=reason, lasting=True)


def ending_for(fault: Fault, message: str | None = None) -> Ending:
    return Ending(status=OutcomeStatus.HOST_LOST, message=message or fault.reason, fault=fault)


def given_back(cause: str, reason: str) -> Ending:
    """For work that reached a host, or chips, that the agent is taking out of service already."""
    return ending_for(Fault(cause=cause, reason=reason, is_known=True))
