"""The lifecycle of a queued resource. `TRANSITIONS` is the only statement of what is legal."""

from enum import StrEnum


class State(StrEnum):
    """Cloud TPU's states, in the order of their numbers."""

    CREATING = "CREATING"
    ACCEPTED = "ACCEPTED"
    PROVISIONING = "PROVISIONING"
    FAILED = "FAILED"
    DELETING = "DELETING"
    ACTIVE = "ACTIVE"
    SUSPENDING = "SUSPENDING"
    SUSPENDED = "SUSPENDED"
    WAITING_FOR_RESOURCES = "WAITING_FOR_RESOURCES"

    @property
    def number(self) -> int:
        return list(State).index(self) + 1


class Initiator(StrEnum):
    USER = "USER"
    SERVICE = "SERVICE"


class Reason(StrEnum):
    UNSATISFIABLE = "UNSATISFIABLE"
    EXPIRED = "EXPIRED"
    DRIVER_FAILED = "DRIVER_FAILED"
    RELEASED = "RELEASED"
    DELETED = "DELETED"
    PREEMPTED = "PREEMPTED"
    RUN_TIME_OVER = "RUN_TIME_OVER"
    HOST_LOST = "HOST_LOST"
    HEARTBEAT_LOST = "HEARTBEAT_LOST"
    RETENTION_OVER = "RETENTION_OVER"

    @property
    def initiator(self) -> Initiator:
        return Initiator.USER if self in (Reason.RELEASED, Reason.DELETED) else Initiator.SERVICE


QUEUED = frozenset({State.ACCEPTED, State.WAITING_FOR_RESOURCES})
RUNNING = frozenset({State.PROVISIONING, State.ACTIVE})
ALLOCATED = RUNNING | {State.SUSPENDING}
FINISHED = frozenset({State.FAILED, State.SUSPENDED})
OVER = FINISHED | {State.DELETING}

REQUEUE_REASONS = frozenset({Reason.PREEMPTED, Reason.HOST_LOST})
_END_REASONS = REQUEUE_REASONS | {
    Reason.RELEASED,
    Reason.DELETED,
    Reason.RUN_TIME_OVER,
    Reason.HEARTBEAT_LOST,
}

# fmt: off
_TABLE: list[tuple[frozenset[State] | set[State] | set[None], State, frozenset[Reason] | set[Reason | None]]] = [
    # from                  to                           for these reasons
    ({None},                State.CREATING,              {None}),
    ({State.CREATING},      State.ACCEPTED,              {None}),
    ({State.CREATING},      State.FAILED,                {Reason.UNSATISFIABLE}),
    ({State.ACCEPTED},      State.WAITING_FOR_RESOURCES, {None}),
    (QUEUED,                State.PROVISIONING,          {None}),
    (QUEUED,                State.FAILED,                {Reason.EXPIRED, Reason.UNSATISFIABLE}),
    (QUEUED,                State.SUSPENDED,             {Reason.RELEASED, Reason.HEARTBEAT_LOST}),
    ({State.PROVISIONING},  State.ACTIVE,                {None}),
    ({State.PROVISIONING},  State.WAITING_FOR_RESOURCES, {Reason.DRIVER_FAILED}),
    ({State.PROVISIONING},  State.FAILED,                {Reason.DRIVER_FAILED}),
    (RUNNING,               State.SUSPENDING,            _END_REASONS),
    ({State.SUSPENDING},    State.SUSPENDED,             _END_REASONS),
    ({State.SUSPENDING},    State.WAITING_FOR_RESOURCES, REQUEUE_REASONS),
    (QUEUED,                State.DELETING,              {Reason.DELETED}),
    (FINISHED,              State.DELETING,              {Reason.DELETED, Reason.RETENTION_OVER}),
]
# fmt: on

TRANSITIONS: frozenset[tuple[State | None, State, Reason | None]] = frozenset(
    (source, target, reason) for sources, target, reasons in _TABLE for source in sources for reason in reasons
)
