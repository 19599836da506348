"""Sorts dead letters by cause, and makes records ready to be published again."""

import hashlib
import re
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from sliceq.log.kafka.dead_letters import DeadLetter
from sliceq.model.times import Millis
from sliceq.parsing import records
from sliceq.parsing.records import Channel
from sliceq.parsing.request_ids import with_request_id

_SAMPLES = 3
# What differs from one record to the next: a quoted value, the parser's detail, a position.
_PARTICULARS = re.compile(
    r"(?<=: )('|\").*?\1(?= )|(?<=valid JSON )\(.*\)|(?<=[,;] not ).*|(?<=position )\d+|(?<=\[)\d+"
)


@dataclass
class Group:
    first: Millis
    last: Millis = 0
    count: int = 0
    samples: list[DeadLetter] = field(default_factory=list)


class Groups:
    def __init__(self) -> None:
        self._groups: dict[str, Group] = {}

    def add(self, letter: DeadLetter) -> None:
        group = self._groups.setdefault(_PARTICULARS.sub("…", letter.cause), Group(letter.time))
        group.count, group.last = group.count + 1, letter.time
        if len(group.samples) < _SAMPLES:
            group.samples.append(letter._replace(value=letter.value and letter.value[:200]))

    def largest_first(self) -> list[tuple[str, Group]]:
        return sorted(self._groups.items(), key=lambda entry: -entry[1].count)


class Redrive(NamedTuple):
    channel: Channel
    subject: str
    record: bytes


def prepare(value: bytes | None, channel: Channel | None, identity: str, now: Millis) -> Redrive:
    """Raises `Invalid` if admission would refuse it. Without a `channel`, the verb decides.

    A record with no `requestId` gets one made from `identity`, so that sending it again is a repeat.
    """
    document = records.load(value, Channel.ADMIN)
    document = with_request_id(document, f"redrive-{hashlib.sha256(identity.encode()).hexdigest()[:32]}")
    channel, record = channel or records.channel_of(document), msgspec.json.encode(document)
    records.check_size(len(record), channel)
    return Redrive(channel, records.to_commands(document, channel, now)[0].subject, record)
