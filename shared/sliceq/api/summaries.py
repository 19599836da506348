"""The API's compact listings. They are structs and not views, since there may be many, and pydantic is slow to load."""

from sliceq.hosts.messages import Message
from sliceq.model.times import Millis

SINGLETON = "SINGLETON"
"""In place of a condition: it waits for all of its namesakes, and for that one first."""


class SlurmJob(Message, frozen=True, kw_only=True):
    """As `job.slurm` of a `queuedResource`."""

    name: str | None = None
    comment: str | None = None
    script: str | None = None
    tasks: int | None = None
    cores: int | None = None
    memory_mib: int | None = None


class RequestSummary(Message, frozen=True, kw_only=True):
    """An array has one for each task. Of another project's, the fields from `slurm` on are left out."""

    number: int
    """In its `uid`."""
    name: str
    owner: str | None = None
    pool: str
    is_cpu: bool = False
    tier: str
    chips: int
    host_count: int = 1
    hosts: tuple[str, ...] = ()
    """Its machines in rank order: those that it holds, or where its job ended."""
    state: str
    reason: str | None = None
    """While it waits, why, if that is known."""
    cause: str | None = None
    created: Millis
    started: Millis | None = None
    """Its present or final attempt."""
    ended: Millis | None = None
    limit: Millis | None = None
    """How long it may run."""
    array: int | None = None
    """The number in its array's `uid`."""
    index: int | None = None
    parallel: int | None = None
    position: int | None = None
    pause_cause: str | None = None
    """If it was sliceq that paused it."""

    slurm: SlurmJob = SlurmJob()
    priority: int = 0
    requeue: bool = False
    attempt: int = 0
    valid_after: Millis | None = None
    reservation: str | None = None
    status: str | None = None
    """Its job's outcome."""
    exit_code: int | None = None
    signal: int | None = None
    message: str | None = None
    """Why it failed, or could not start."""
    awaits: tuple[tuple[str, int], ...] = ()
    """Each unmet dependency's condition and number."""
    workdir: str | None = None
    output: str | None = None
    error: str | None = None


class PoolSummary(Message, frozen=True, kw_only=True):
    name: str
    is_cpu: bool = False
    runs_jobs: bool = False
    hosts: int
    chips: int
    """This and the next two are for one host. Those are the least that any has, of the hosts whose agents have said."""
    cores: int | None = None
    memory_mib: int | None = None
    max_run_seconds: float | None = None
    attributes: tuple[tuple[str, str], ...] = ()
    """Those that any of its racks has."""
