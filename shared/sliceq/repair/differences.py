"""What one partition of `state` should hold by the events, against what it holds."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec

from sliceq.core.index.location import Location
from sliceq.model.errors import SliceqError
from sliceq.storage import formats
from sliceq.storage.formats import POSITION_KEY, Position

RawRecords = dict[bytes, bytes]


class Difference(NamedTuple):
    key: bytes
    stored: bytes | None
    wanted: bytes | None

    @property
    def action(self) -> str:
        return "add" if self.stored is None else "remove" if self.wanted is None else "correct"


def raw_records(locations: Iterable[Location]) -> RawRecords:
    return {formats.encode_key(key): formats.encode(record) for each in locations for key, record in each.records()}


def differences(stored: RawRecords, wanted: RawRecords) -> Iterator[Difference]:
    """The position record aside."""
    for key in wanted | stored:
        if key != POSITION_KEY and stored.get(key) != wanted.get(key):
            yield Difference(key, stored.get(key), wanted.get(key))


def stored_position(stored: RawRecords) -> Position | None:
    """None if it is missing or unreadable."""
    try:
        return formats.decode_position(stored.get(POSITION_KEY, b""))
    except (msgspec.DecodeError, ValueError, SliceqError):
        return None
