"""Brokers accept header keys that are not UTF-8. aiokafka fails on such a record, and on the rest of its batch."""

from typing import Any

from aiokafka.consumer import fetcher
from aiokafka.record.default_records import DefaultRecordBatch, _DefaultRecordBatchPy
from aiokafka.record.memory_records import _MemoryRecordsPy


class _LenientBytes(bytearray):
    def __getitem__(self, index: Any) -> Any:
        part = super().__getitem__(index)
        return _LenientBytes(part) if isinstance(index, slice) else part

    def decode(self, encoding: str = "utf-8", errors: str = "replace") -> str:
        return super().decode(encoding, errors)


class _LenientBatch(_DefaultRecordBatchPy):  # type: ignore[misc]
    _buffer: bytearray

    def __iter__(self) -> "_LenientBatch":
        self._maybe_uncompress()
        self._buffer = _LenientBytes(self._buffer)
        return self


class _Records(_MemoryRecordsPy):  # type: ignore[misc]
    """Only a batch that needs it gets the slow, lenient reader."""

    def next_batch(self) -> Any:
        raw = self._next_slice
        batch = super().next_batch()
        try:
            if isinstance(batch, DefaultRecordBatch):
                list(DefaultRecordBatch(raw))
        except UnicodeDecodeError:
            return _LenientBatch(raw)
        return batch


def read_header_keys_leniently() -> None:
    fetcher.MemoryRecords = _Records
