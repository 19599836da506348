"""Refusals, with gRPC's codes."""

from enum import IntEnum

from sliceq.model.value import Value


class Code(IntEnum):
    UNKNOWN = 2
    INVALID_ARGUMENT = 3
    DEADLINE_EXCEEDED = 4
    NOT_FOUND = 5
    ALREADY_EXISTS = 6
    PERMISSION_DENIED = 7
    RESOURCE_EXHAUSTED = 8
    FAILED_PRECONDITION = 9
    UNIMPLEMENTED = 12
    INTERNAL = 13
    UNAVAILABLE = 14
    UNAUTHENTICATED = 16


class Error(Value, frozen=True):
    code: Code
    message: str


class SliceqError(Exception):
    """A failure that its message explains in full: it is shown without a traceback."""


class Refused(SliceqError):
    """A command was not carried out, and changed nothing."""

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message

    @property
    def error(self) -> Error:
        return Error(self.code, self.message)


NO_ANSWER_YET = "no answer came in time"
"""How status begins to say that it has a write, but not its result."""


class Unavailable(SliceqError):
    """No answer came. A write may have been carried out all the same; its `requestId` makes a retry safe."""


class Unanswered(Unavailable):
    """The call may have reached sliceq, so only an answer can tell whether it was carried out."""


class TimedOut(SliceqError, TimeoutError):
    """A wait ran out of time. The request is untouched."""


class Ended(SliceqError):
    """The request ended without reaching the state that was waited for."""


def quoted(value: object) -> str:
    """A user's value, made short and printable for a message."""
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."


def some(names: list[str], most: int = 10) -> str:
    """A list of names that stays short in a message."""
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
