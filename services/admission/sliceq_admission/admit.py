"""What becomes of one published record."""

from typing import NamedTuple

import msgspec

from sliceq.hosts import seals
from sliceq.hosts.job_key import JobKey
from sliceq.log.kafka.cluster import Topic, partition_of
from sliceq.log.kafka.dead_letters import dead_letter
from sliceq.log.kafka.transactions import Outgoing, outgoing_event
from sliceq.log.storage import formats
from sliceq.log.storage.formats import TICK_HEADER, Admitted, Origin, Tick
from sliceq.model import limits
from sliceq.model.cloudevents import encode_unsequenced_refusal
from sliceq.model.commands import Command, Create
from sliceq.model.errors import SliceqError
from sliceq.model.times import Millis
from sliceq.parsing import records
from sliceq.parsing.documents import Flaw, Invalid
from sliceq.parsing.records import Channel, Identity
from sliceq.parsing.request_ids import JsonObject, with_request_id

_TICK_BYTES = 400
"""Enough for any tick, and too few to nest past the decoder's depth."""


class Published(NamedTuple):
    topic: str
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None
    headers: dict[str, bytes]


class Outcome(NamedTuple):
    outgoing: list[Outgoing]
    cause: Invalid | None = None
    identity: Identity | None = None


def admit(
    record: Published,
    channel: Channel,
    now: Millis,
    partitions: int,
    record_bytes: int = limits.STORED_RECORD_BYTES,
    key: JobKey | None = None,
) -> Outcome:
    document = {}
    commands: list[Command] | list[Tick]
    try:
        if TICK_HEADER in record.headers:
            commands = [_tick(record)]
        else:
            document = records.load(record.value, channel)
            commands = [
                _with_secrets_sealed(each, document, key) for each in records.to_commands(document, channel, now)
            ]
            records.check_fits(commands, record_bytes)
    except Invalid as cause:
        identity = records.identify(document)
        letter = dead_letter(
            (record.topic, record.partition, record.offset), record.key, record.value, cause, record_bytes
        )
        return Outcome([_refusal(record, identity, cause, now, partitions), letter], cause, identity)
    return Outcome(
        [
            Outgoing(
                Topic.ADMITTED,
                partition_of(command.location, partitions),
                command.location.encode(),
                formats.encode(Admitted(Origin(channel, record.partition, record.offset, part), command)),
            )
            for part, command in enumerate(commands)
        ]
    )


def _with_secrets_sealed(command: Command, document: JsonObject, key: JobKey | None) -> Command:
    """Whatever is admitted becomes an event. Admission vouches for nobody, since it cannot know who published."""
    if not (isinstance(command, Create) and seals.has_secrets_in_clear(command)):
        return command
    if key is None:
        raise seals.no_key("admission")
    if command.retry is None:
        document = with_request_id(document)
        (again,) = records.to_commands(document, Channel.REQUESTS, command.spec.arrival)
        return _with_secrets_sealed(again, document, key)
    return seals.seal(key, document, command, vouched=False)[1]


def _tick(record: Published) -> Tick:
    try:
        return formats.decode_tick((record.value or b"")[:_TICK_BYTES])
    except (msgspec.DecodeError, UnicodeDecodeError, SliceqError):
        raise Invalid((), f"the header {TICK_HEADER} is sliceq's own; leave it out", Flaw.UNKNOWN_KEY) from None


def _refusal(record: Published, identity: Identity, cause: Invalid, now: Millis, partitions: int) -> Outgoing:
    event = encode_unsequenced_refusal(
        id_=f"{record.topic}/{record.partition}/{record.offset}",
        service="admission",
        time=now,
        subject=identity.subject,
        request_id=identity.request_id,
        error=cause.error,
    )
    return outgoing_event(partition_of(identity.location or "", partitions), identity.subject, event)
