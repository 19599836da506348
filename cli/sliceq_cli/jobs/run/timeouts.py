"""How long `run`, its keepers and sliceq wait for one another, so that a command is gone before its chips are."""

from datetime import datetime

from sliceq import ResourceView, State
from sliceq.model import limits
from sliceq.model.lifecycle import Reason

GRACE_SECONDS = 10
"""Between SIGTERM and SIGKILL, where there is no notice to go by."""
SECONDS_TO_DIE = 5
"""From SIGKILL until all is gone."""
RENEWALS_PER_TIMEOUT = 4

_UNHELD_GRACE_SECONDS = 1
_SECONDS_BEFORE_DEADLINE = 2
_LEAST_SPOT_SILENCE = 5


def silence(heartbeat_timeout: float, notice: float | None = None) -> float:
    """How long a keeper goes without word from `run`: less than the heartbeat has left just before a renewal.

    Spot work keeps its chips only for its pool's `notice`.
    """
    seconds = min(heartbeat_timeout * 2 / 3, limits.STOP_TIMEOUT_SECONDS - SECONDS_TO_DIE)
    return seconds if notice is None else min(seconds, max(notice - _SECONDS_BEFORE_DEADLINE, _LEAST_SPOT_SILENCE))


def stop_timeout(heartbeat_timeout: float) -> float:
    """Long enough for a keeper to end the command, whether or not it hears from `run`."""
    return max(GRACE_SECONDS, silence(heartbeat_timeout)) + SECONDS_TO_DIE


def grace(resource: ResourceView, attempt: int, now: datetime) -> float:
    """How long the command of an attempt that has ended may take to stop."""
    if resource.state is not State.SUSPENDING or resource.attempt != attempt or resource.deadline is None:
        return _UNHELD_GRACE_SECONDS  # nothing keeps the chips for it
    left = max(0, (resource.deadline - max(now, resource.history[-1].time)).total_seconds())  # our clock may be behind
    left -= min(_SECONDS_BEFORE_DEADLINE, left / 2)
    return left if resource.reason is Reason.PREEMPTED else min(left, GRACE_SECONDS)
