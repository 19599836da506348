"""An array: one job, stored once, for many requests."""

from msgspec import Raw

from sliceq.model.jobs import Dependency, Seal
from sliceq.model.times import Millis
from sliceq.model.value import Value


class Array(Value, frozen=True):
    """It lasts as long as any of its tasks."""

    name: str
    uid: str
    first_seq: int
    arrival: Millis
    queued_resource: Raw
    tasks: int
    """How many it was made with."""
    parallel: int | None = None
    owner: str | None = None
    seal: Seal | None = None
    awaits: tuple[Dependency, ...] = ()
    was_active: bool = False
    """Whether any task ever was."""
    has_failure: bool = False
    """Whether any task has ended without success. Like `was_active`, it outlasts that task's record."""
    is_doomed: bool = False
    """A dependency of its own can never be met."""
    faulty_hosts: tuple[str, ...] = ()
    """The hosts that its tasks have drained, since one last started."""


def task_name(array: str, index: int) -> str:
    return f"{array}-{index}"
