"""What a request's owner wants to be told of, and where."""

from enum import StrEnum

from sliceq.model.value import Value


class Occasion(StrEnum):
    START = "START"
    END = "END"
    PREEMPT = "PREEMPT"
    REQUEUE = "REQUEUE"
    # Kinds of end. Their message has the occasion END.
    FAIL = "FAIL"
    TIME_LIMIT = "TIME_LIMIT"
    INVALID_DEPEND = "INVALID_DEPEND"
    # Parts of the run limit.
    TIME_LIMIT_50 = "TIME_LIMIT_50"
    TIME_LIMIT_80 = "TIME_LIMIT_80"
    TIME_LIMIT_90 = "TIME_LIMIT_90"
    ARRAY_TASKS = "ARRAY_TASKS"
    """The other occasions are then those of each task, and not of the array as a whole."""


PERCENT_OF_LIMIT = {Occasion.TIME_LIMIT_50: 50, Occasion.TIME_LIMIT_80: 80, Occasion.TIME_LIMIT_90: 90}


class Notify(Value, frozen=True):
    on: tuple[Occasion, ...]
    targets: tuple[str, ...] = ()
    """Of the operator's, by name. With none, those that are the default."""
