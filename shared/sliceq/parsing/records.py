"""From a record's bytes to commands. Admission, the API and the simulator all come through here."""

from collections.abc import Callable, Mapping
from enum import StrEnum
from typing import NamedTuple

import jiter
import msgspec

from sliceq.model import limits, names
from sliceq.model.accelerators import type_name
from sliceq.model.commands import Command, Create
from sliceq.model.fleet import Fleet
from sliceq.model.times import Millis
from sliceq.parsing import agent_reports
from sliceq.parsing.documents import Flaw, Invalid, validate
from sliceq.parsing.request_ids import JsonObject, verb_body
from sliceq.parsing.verbs import AdminDocument, RequestDocument
from sliceq.parsing.written_types import ambiguity, types_in

_ADMIN_VERBS = frozenset(
    {"applyFleet", "apply_fleet", "setHost", "set_host", "setSignIn", "set_sign_in", agent_reports.VERB}
)
_REQUEST_VERBS = frozenset({*RequestDocument.verbs(), "updateNode"})


class Channel(StrEnum):
    """Operators' commands have a topic of their own, so that Kafka's ACLs can keep producers out."""

    REQUESTS = "requests"
    ADMIN = "admin"

    @property
    def most_bytes(self) -> int:
        return limits.ADMIN_BYTES if self is Channel.ADMIN else limits.REQUEST_BYTES


def admin_verbs_in(document: JsonObject) -> frozenset[str]:
    return _ADMIN_VERBS.intersection(document)


def channel_of(document: JsonObject) -> Channel:
    return Channel.ADMIN if admin_verbs_in(document) else Channel.REQUESTS


def check_size(size: int, channel: Channel, called: str = "the record") -> None:
    if size > channel.most_bytes:
        limit = f"{channel.most_bytes // limits.KIB} KiB"
        raise Invalid((), f"{called} is past the size limit of {limit}; make it smaller", Flaw.TOO_LARGE)


def check_fits(commands: list[Command], record_bytes: int) -> None:
    """A short record can grow: host lists are written out, and so are numbers."""
    most = limits.command_bytes(record_bytes)
    for command in commands:
        if (size := len(msgspec.json.encode(command))) > most:
            problem = (
                f"written out, it takes {size // limits.KIB + 1:,} KiB for {command.location}, past the limit of "
                f"{most // limits.KIB:,} KiB of this system's topics; make it smaller, or split it"
            )
            raise Invalid((command.verb,), problem, Flaw.TOO_LARGE)


def load(record: bytes | None, channel: Channel, called: str = "the record", usual_key: str = "create") -> JsonObject:
    """`called` and `usual_key` are for messages."""
    if not record:
        raise Invalid((), f"{called} is null or empty; send one JSON object", Flaw.EMPTY)
    check_size(len(record), channel, called)
    try:
        document = jiter.from_json(record, allow_inf_nan=False, catch_duplicate_keys=True)
    except ValueError as error:
        problem = f"{called} is not valid JSON ({str(error)[:200]}); send one JSON object in UTF-8"
        raise Invalid((), problem, Flaw.NOT_JSON) from None
    if not isinstance(document, dict):
        raise Invalid((), f'{called} must be a JSON object, such as {{"{usual_key}": {{...}}}}', Flaw.NOT_JSON)
    return document


def to_commands(document: JsonObject, channel: Channel, arrival: Millis) -> list[Command]:
    if channel is Channel.ADMIN:
        _refuse_strays(document, _REQUEST_VERBS, Channel.REQUESTS)
        if agent_reports.VERB in document:
            return [agent_reports.from_document(document)]
        return validate(AdminDocument, document).to_commands(arrival)
    _refuse_strays(document, _ADMIN_VERBS, Channel.ADMIN)
    return validate(RequestDocument, document).to_commands(arrival)


def to_commands_for(
    fleets: Callable[[], Mapping[str, Fleet]], document: JsonObject, channel: Channel, arrival: Millis
) -> list[Command]:
    """For those who know the fleets, as admission does not: what is no type is refused with the types there are."""
    try:
        commands = to_commands(document, channel, arrival)
    except Invalid as error:
        if error.path[-1:] == ("acceleratorType",) and (fleet := fleets().get(identify(document).location or "")):
            problem = f"{error.problem}; the types here are: {fleet.types_in_words()}"
            raise Invalid(error.path, problem, error.flaw) from None
        raise
    if isinstance(commands[0], Create) and (fleet := fleets().get(commands[0].location)):
        _refuse_ambiguous_types(fleet, commands[0], document)
    return commands


def _refuse_ambiguous_types(fleet: Fleet, create: Create, document: JsonObject) -> None:
    """Only the document shows how a type was spelt, and it is searched only if that matters."""
    asked = {type_name(spec.pool, node.chips) for spec in create.spec.variants() for node in spec.nodes}
    if any(map(fleet.pool_named, asked)):
        for problem in filter(None, (ambiguity(fleet, text) for text in types_in(document))):
            raise Invalid(("create", "queuedResource", "acceleratorType"), problem)


def _refuse_strays(document: JsonObject, verbs: frozenset[str], home: Channel) -> None:
    if strays := verbs.intersection(document):
        raise Invalid((min(strays),), f"belongs on the {home} topic; send it there, alone", Flaw.UNKNOWN_KEY)


class Identity(NamedTuple):
    """As much as can be read off a malformed record, so that its sender can find the refusal."""

    subject: str | None = None
    location: str | None = None
    request_id: str | None = None


def identify(document: JsonObject) -> Identity:
    body = verb_body(document) or {}

    def text(*keys: str) -> str | None:
        value = next((body[key] for key in keys if key in body), None)
        return value if isinstance(value, str) and len(value) <= 4 * limits.ID_LENGTH else None

    parent, id_ = text("parent"), text("queuedResourceId", "queued_resource_id")
    name = names.parse_name(f"{parent}/queuedResources/{id_}" if parent and id_ else text("name") or "")
    request_id = text("requestId", "request_id")
    return Identity(str(name), name.location, request_id) if name else Identity(None, text("location"), request_id)
