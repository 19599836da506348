"""What the core knows of a job: how it ended, what it waits for, and who vouches for it."""

from enum import StrEnum

from msgspec import Raw, Struct, json

from sliceq.model.times import Millis
from sliceq.model.value import Value


class JobSpec(Value, frozen=True):
    """The rest of a job stays in its `queuedResource`, which only status and the agent read."""

    each_host: bool = False
    retries: int = 0
    image: str | None = None


class _Slurm(Struct):
    name: str | None = None


class _Job(Struct):
    slurm: _Slurm | None = None


class _QueuedResource(Struct):
    job: _Job | None = None


def slurm_name_in(queued_resource: Raw) -> str | None:
    """None unless one of Slurm's commands made it."""
    job = json.decode(queued_resource, type=_QueuedResource).job
    return (job.slurm.name or "") if job and job.slurm else None


class SignedIn(Value, frozen=True):
    """What an OpenID provider said of a person."""

    groups: tuple[str, ...] = ()
    """Only those that have rights here."""
    account: str | None = None


class Credential(Value, frozen=True):
    """What a person or a program submitted with. The jobs that its job submits have the same one."""

    time: Millis
    """When it was shown."""
    token: str | None = None
    """Its id in the tokens file. None for a sign-in."""
    expires: Millis | None = None


class Seal(Value, frozen=True):
    """Says that this create came through a holder of the job key. Only they can check `mac`, which covers the rest."""

    time: Millis
    request_id: str
    vouched: bool
    """Whether its owner was authenticated."""
    mac: str
    signed_in: SignedIn | None = None
    """So that its job needs no word from the provider."""
    credential: Credential | None = None
    """So that revoking it reaches the job."""


class OutcomeStatus(StrEnum):
    SUCCEEDED = "SUCCEEDED"
    FAILED = "FAILED"
    CANCELLED = "CANCELLED"
    TIMED_OUT = "TIMED_OUT"
    PREEMPTED = "PREEMPTED"
    HOST_LOST = "HOST_LOST"
    OUT_OF_MEMORY = "OUT_OF_MEMORY"


class Outcome(Value, frozen=True):
    status: OutcomeStatus
    exit_code: int | None = None
    signal: int | None = None
    host: str | None = None
    message: str | None = None
    """Why it could not start."""


class Condition(StrEnum):
    SUCCESS = "SUCCESS"
    END = "END"
    FAILURE = "FAILURE"
    START = "START"


class Dependency(Value, frozen=True):
    name: str
    on: Condition
    singleton: bool = False
    """`name` stands for all namesakes that must end first. When it ends, another of them takes its place."""


class ArraySpec(Value, frozen=True):
    ranges: tuple[tuple[int, int, int], ...]
    """Each is a first index, a last one and a step."""
    parallel: int | None = None

    def size(self) -> int:
        """At the most: its ranges may overlap."""
        return sum((last - first) // step + 1 for first, last, step in self.ranges)

    def indexes(self) -> list[int]:
        return sorted({index for first, last, step in self.ranges for index in range(first, last + 1, step)})


class ArrayTask(Value, frozen=True):
    """A request's place in an array."""

    array: str
    index: int
