"""A job as another scheduler recorded it."""

from typing import NamedTuple

from sliceq.model.errors import SliceqError

NEVER_STARTED = "the job never started"
REPEATED = "an earlier row has the same run"


class Size(NamedTuple):
    """Of all of a job's hosts together. What is 0 is not known."""

    chips: int
    """Its GPUs, or else its shards, or else its cores."""
    nodes: int | None = None
    has_gpus: bool | None = None
    """None if the record does not say what its processors are."""
    gpu: str = ""
    in_shards: bool = False
    cores: int = 0
    memory_mib: float = 0
    memory_is_per_host: bool = False


class Recorded(NamedTuple):
    """Times are in seconds."""

    id: str
    arrival: float
    wait: float | None
    duration: float
    limit: float | None
    project: str
    owner: str
    size: Size
    partitions: tuple[str, ...] = ()
    """Any of them would do. In SWF they are the names that its one queue may have."""
    qos: str = ""
    host: str = ""
    """The first that it ran on."""
    remark: str = ""
    """On how its row was read."""


class Unusable(SliceqError):
    """A row that cannot be simulated. Rows are counted by message, so it has little that is particular to one."""


class Garbled(Unusable):
    """A cell does not have the form of its column."""
