"""What one partition of `state` should hold by the events, against what it holds."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from sliceq.log.storage import formats
from sliceq.log.storage.formats import POSITION_KEY, Position
from sliceq.model.formats import CURRENT
from sliceq.model.records import Key, Record

RawRecords = dict[bytes, bytes]


class Difference(NamedTuple):
    key: bytes
    stored: bytes | None
    wanted: bytes | None

    @property
    def action(self) -> str:
        return "add" if self.stored is None else "remove" if self.wanted is None else "correct"


def raw_records(records: dict[Key, Record]) -> RawRecords:
    return {formats.encode_key(key): formats.encode(record) for key, record in records.items()}


def differences(stored: RawRecords, wanted: RawRecords) -> Iterator[Difference]:
    """The position record aside. Raises `TooNew` sooner than have a newer release's record overwritten."""
    for key in wanted | stored:
        old, new = stored.get(key), wanted.get(key)
        if key != POSITION_KEY and old != new and (old is None or _as_written_now(key, old) != new):
            yield Difference(key, old, new)


def _as_written_now(key: bytes, record: bytes) -> bytes:
    """A sound record of an older format, as it would be written now. Any other comes back as it is."""
    try:
        entry = formats.decode_entry(key, record, strict=True)
    except (msgspec.DecodeError, ValueError):
        return record
    return formats.encode(entry[1]) if entry and entry[1] and formats.format_of(record) < CURRENT else record


def stored_position(stored: RawRecords) -> Position | None:
    """None if it is missing or damaged."""
    try:
        return formats.decode_position(stored.get(POSITION_KEY, b""))
    except (msgspec.DecodeError, ValueError):
        return None
