"""The records of the internal topics, `admitted` and `state`. Each carries the format's version."""

from typing import NamedTuple

import msgspec

from sliceq.model.commands import Command
from sliceq.model.errors import SliceqError
from sliceq.model.records import RECORD_TYPES, Key, Kind, Record
from sliceq.model.times import Millis
from sliceq.model.value import Value

VERSION = 1

POSITION_KEY = b"position"
TICK_HEADER = "sliceq-tick"


class Tick(Value, frozen=True, tag_field="verb", tag="tick"):
    """Status sends one through every partition of `requests`, to show that renewals can get through."""

    location: str
    paths: int
    interval: Millis


class Origin(NamedTuple):
    """Where a command was published. A fleet becomes several commands, told apart by `part`."""

    topic: str
    partition: int
    offset: int
    part: int


class Admitted(Value, frozen=True):
    origin: Origin
    command: Command | Tick


class Position(Value, frozen=True):
    """The last record of each of the provisioner's transactions."""

    offset: int
    """The next offset of `admitted`."""
    keys: int
    """How many other keys of this partition are live."""
    clocks: dict[str, tuple[int, Millis]]
    """The `seq` and time of each location's last event."""
    marks: dict[str, tuple[int, int]]
    """The highest origin seen, as offset and part, from each `TOPIC/PARTITION`."""


def raise_mark(marks: dict[str, tuple[int, int]], origin: Origin) -> bool:
    """Notes the origin in a position's marks. False if it is not above them: it has come again after a rewind."""
    source, mark = f"{origin.topic}/{origin.partition}", (origin.offset, origin.part)
    if mark <= marks.get(source, (-1, 0)):
        return False
    marks[source] = mark
    return True


class _Versioned(msgspec.Struct):
    v: int
    data: msgspec.Raw


_encode = msgspec.json.Encoder().encode
_decode_versioned = msgspec.json.Decoder(_Versioned).decode
_decode_admitted = msgspec.json.Decoder(Admitted).decode
_RECORD_DECODERS = {kind: msgspec.json.Decoder(record) for kind, record in RECORD_TYPES.items()}


def encode(value: Admitted | Position | Record | Tick) -> bytes:
    return _encode({"v": VERSION, "data": value})


def _data(record: bytes) -> msgspec.Raw:
    versioned = _decode_versioned(record)
    if versioned.v > VERSION:
        raise SliceqError(
            f"A stored record has format version {versioned.v}, but this sliceq reads up to {VERSION}; upgrade it."
        )
    return versioned.data


def decode_admitted(record: bytes) -> Admitted:
    return _decode_admitted(_data(record))


def decode_tick(record: bytes) -> Tick:
    return msgspec.json.decode(_data(record), type=Tick)


def decode_position(record: bytes) -> Position:
    return msgspec.json.decode(_data(record), type=Position)


def decode_record(kind: Kind, record: bytes) -> Record:
    decoded: Record = _RECORD_DECODERS[kind].decode(_data(record))
    return decoded


def encode_key(key: Key) -> bytes:
    return "/".join(key).encode()


def decode_key(key: bytes) -> Key:
    location, kind, id_ = key.decode().split("/", 2)
    return Key(location, Kind(kind), id_)
