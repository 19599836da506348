"""A job as another scheduler recorded it."""

from typing import NamedTuple

from sliceq.model.errors import SliceqError

NEVER_STARTED = "the job never started"
REPEATED = "an earlier row has the same run"


class Recorded(NamedTuple):
    """Times are in seconds."""

    id: str
    arrival: float
    wait: float | None
    duration: float
    limit: float | None
    project: str
    owner: str
    chips: int
    """In all."""
    nodes: int | None = None
    has_gpus: bool | None = None
    """None if the record does not say what its processors are."""
    gpu: str = ""
    partition: str = ""
    host: str = ""
    """The first that it ran on."""


class Unusable(SliceqError):
    """A row that cannot be simulated. Rows are counted by message, so it has little that is particular to one."""


class Garbled(Unusable):
    """A cell does not have the form of its column."""
