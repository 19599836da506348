"""What a request's owner wants to be told of, and where."""

from enum import StrEnum

from sliceq.model.value import Value


class Occasion(StrEnum):
    START = "START"
    END = "END"
    PREEMPT = "PREEMPT"


class Notify(Value, frozen=True):
    on: tuple[Occasion, ...]
    targets: tuple[str, ...] = ()
    """Of the operator's, by name. With none, those that are the default."""
