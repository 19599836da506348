"""Kafka's record batches, as they lie in a partition's files."""

import os
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from aiokafka.record.default_records import DefaultRecordBatch
from aiokafka.record.util import calc_crc32c, encode_varint

from sliceq.model.errors import SliceqError

TRANSACTIONAL, CONTROL = 0x10, 0x20

_HEADER = struct.Struct(">qiibIhiqqqhii")
_BEFORE_LENGTH_COUNTS, _BEFORE_CRC_COUNTS = 12, 21
_MAGIC = 2


class Header(NamedTuple):
    offset: int = 0
    length: int = 0
    leader_epoch: int = 0
    magic: int = _MAGIC
    crc: int = 0
    attributes: int = 0
    last_offset_delta: int = 0
    first_time: int = 0
    last_time: int = 0
    producer: int = -1
    producer_epoch: int = -1
    sequence: int = -1
    record_count: int = 0

    @property
    def size(self) -> int:
        return _BEFORE_LENGTH_COUNTS + self.length

    @property
    def next_offset(self) -> int:
        return self.offset + self.last_offset_delta + 1


class Batch(NamedTuple):
    header: Header
    file: Path
    position: int

    @property
    def end(self) -> int:
        return self.position + self.header.size

    def decoded(self) -> Any:
        with self.file.open("rb") as file:
            return DefaultRecordBatch(os.pread(file.fileno(), self.header.size, self.position))

    def records(self) -> list[Any]:
        batch = self.decoded()
        if not batch.validate_crc():
            raise _damaged(self.file, self.position)
        return list(batch)


def _damaged(file: Path, position: int) -> SliceqError:
    return SliceqError(f"{file} is damaged at byte {position}; restore the folder or an export from a backup.")


def segments(partition: Path) -> list[Path]:
    return sorted(partition.glob("*.log"))


def batches(files: Sequence[Path]) -> Iterator[Batch]:
    """A write that a crash tore, at the end of the last file, was never acknowledged and is left out."""
    for path in files:
        position, size = 0, path.stat().st_size
        with path.open("rb") as file:
            while size - position >= _HEADER.size:
                batch = Batch(Header(*_HEADER.unpack(os.pread(file.fileno(), _HEADER.size, position))), path, position)
                if batch.header.size < _HEADER.size or batch.end > size or batch.header.magic != _MAGIC:
                    break
                if batch.end == size and not batch.decoded().validate_crc():
                    break
                yield batch
                position = batch.end
        if position < size and path != files[-1]:
            raise _damaged(path, position)


def encode(header: Header, records: Sequence[tuple[bytes | None, bytes]]) -> bytes:
    """Fills in what follows from the records. aiokafka's builder sets no offset, and makes no control batch."""
    body = b"".join(
        _sized(b"\0" + _varint(0) + _varint(delta) + _sized(key) + _sized(value) + _varint(0))
        for delta, (key, value) in enumerate(records)
    )
    length = _HEADER.size + len(body) - _BEFORE_LENGTH_COUNTS
    header = header._replace(length=length, last_offset_delta=len(records) - 1, record_count=len(records))
    crc = calc_crc32c(_HEADER.pack(*header)[_BEFORE_CRC_COUNTS:] + body)
    return _HEADER.pack(*header._replace(crc=crc)) + body


def _varint(number: int) -> bytes:
    encoded = bytearray()
    encode_varint(number, encoded.append)
    return bytes(encoded)


def _sized(data: bytes | None) -> bytes:
    return _varint(-1) if data is None else _varint(len(data)) + data
