"""The records that a location's state consists of, and their keys."""

from enum import StrEnum
from typing import NamedTuple, TypeVar

from sliceq.model.agents import Agent, DrainedChips
from sliceq.model.arrays import Array
from sliceq.model.errors import Code, Error, ErrorReason, quoted
from sliceq.model.fleet import Fleet, HostStatus
from sliceq.model.resource import Resource
from sliceq.model.shares import Usage
from sliceq.model.times import Millis
from sliceq.model.value import Value


class Answer(Value, frozen=True):
    """How a `requestId` was first answered."""

    verb: str
    digest: str
    subject: str
    time: Millis
    until: Millis
    uid: str | None = None
    error: Error | None = None
    node: str | None = None
    """The one that an `updateNode` changed."""

    def refusal_of(self, request_id: str, digest: str) -> Error | None:
        """What a command that bears the same id is told, unless it is told that all is well."""
        if digest == self.digest:
            return self.error
        return Error.about(
            "requestId",
            Code.INVALID_ARGUMENT,
            f"{quoted(request_id)} was used for another command ({self.verb} {self.subject}); "
            "give each command an id of its own",
            ErrorReason.REQUEST_ID_REUSED,
        )


def answer_id(subject: str, request_id: str) -> str:
    """Each project has its own request ids, and so have the operators."""
    kind, scope, *_ = subject.split("/", 2)
    return f"{scope if kind == 'projects' else ''}/{request_id}"


class HoldCount(Value, frozen=True):
    """How many holds a zone had given. Only formats 1 and 2 have these, and they go when the format is raised."""

    given: int


class OpportunityCounter(Value, frozen=True):
    """Counts for all the requests that miss the same opportunities, so that a miss is one event however many wait."""

    missed: int
    requests: int
    next_offer: Millis | None = None
    """None while an offer is due."""


class Gap(Value, frozen=True):
    """The numbers that a restore skipped. The lost system may have used any between these two."""

    after_seq: int
    until_seq: int


class Numbering(Value, frozen=True):
    """Tasks that share a record have a number each, and no event, so the numbers in uids run ahead of `seq`."""

    ahead: int


class SignIn(Value, frozen=True):
    """Whose a name at the sign-in provider is. It counts in all locations, whichever has it."""

    sub: str


class Kind(StrEnum):
    FLEET = "fleet"
    HOST = "host"
    RESOURCE = "resource"
    ANSWER = "answer"
    HOLDS = "holds"
    OPPORTUNITIES = "opportunities"
    AGENT = "agent"
    CHIPS = "chips"
    ARRAY = "array"
    USAGE = "usage"
    GAP = "gap"
    SIGN_IN = "signIn"
    NUMBERING = "numbering"


Record = (
    Fleet
    | HostStatus
    | Resource
    | Answer
    | HoldCount
    | OpportunityCounter
    | Agent
    | DrainedChips
    | Array
    | Usage
    | Gap
    | SignIn
    | Numbering
)

RECORD_TYPES: dict[Kind, type[Record]] = {
    Kind.FLEET: Fleet,
    Kind.HOST: HostStatus,
    Kind.RESOURCE: Resource,
    Kind.ANSWER: Answer,
    Kind.HOLDS: HoldCount,
    Kind.OPPORTUNITIES: OpportunityCounter,
    Kind.AGENT: Agent,
    Kind.CHIPS: DrainedChips,
    Kind.ARRAY: Array,
    Kind.USAGE: Usage,
    Kind.GAP: Gap,
    Kind.SIGN_IN: SignIn,
    Kind.NUMBERING: Numbering,
}


class Key(NamedTuple):
    location: str
    kind: Kind
    id: str = ""


Changes = dict[Key, Record | None]
"""Records by key; None deletes one."""

R = TypeVar("R", bound=Record)


def by_id(records: Changes, type_: type[R]) -> dict[str, R]:
    """Those of one type, among the records of one location."""
    return {key.id: record for key, record in records.items() if isinstance(record, type_)}
