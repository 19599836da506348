"""Ends the transactions that Kafka 4.4.0 decided and then left open on a partition (KAFKA-20734).

Readers cannot pass such a one, and its producer's next marker would end it, rightly or not. Kafka's own log of
transactions says how each was decided. A batch belongs to its producer's first decision after the batch was made.
"""

import struct
from bisect import bisect
from collections import defaultdict, deque
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

from aiokafka.protocol.types import CompactArray, CompactString, Int8, Int16, Int32, Int64, Schema, TaggedFields

from sliceq.model.times import Millis
from sliceq_cli.access.private_files import sync
from sliceq_cli.stack.move.batches import CONTROL, TRANSACTIONAL, Batch, Header, batches, encode, segments
from sliceq_cli.stack.move.metadata import partitions

_ONGOING, _COMMITTING, _ABORTING = 1, 2, 3
_TRANSACTION = Schema(
    ("version", Int16),
    ("producer", Int64),
    ("producer_epoch", Int16),
    ("timeout", Int32),
    ("state", Int8),
    ("topics", CompactArray(("name", CompactString()), ("partitions", CompactArray(Int32)), ("tags", TaggedFields))),
)
_MARKER_KEY, _MARKER_VALUE = struct.Struct(">hh"), struct.Struct(">hi")
"""Each has a version first. Then the key says whether it commits, and the value has the coordinator's epoch."""
_ABORT = _MARKER_KEY.pack(0, False)
_NOT_YET = 2**63


class _Run(NamedTuple):
    """A producer's batches on a partition since its last marker. One marker ends them all."""

    partition: Path
    headers: list[Header]

    @property
    def producer(self) -> int:
        return self.headers[0].producer


class _Transaction(NamedTuple):
    decided: Millis
    producer: int
    state: int


_History = dict[tuple[int, str], list[_Transaction]]
"""By producer and partition, in order."""


def write_lost_markers(log: Path) -> Iterator[str]:
    """Says what it does."""
    open_, aborted = _runs(log)
    history = _history(log, {run.producer for run in open_}) if open_ else {}
    parts = [_transactions_of(run, history) for run in open_]
    lost = _cannot_commit(parts, {each for run in aborted for each in _transactions_of(run, history)})
    for run, transactions in zip(open_, parts, strict=True):
        if any(each.state == _ONGOING for each in transactions):  # the coordinator still has it
            continue
        # Compaction may have taken the decision. sliceq aborts only after a crash, and commits all the time.
        commits = not transactions & lost
        _append_marker(log, run, commits)
        verb = "aborted" if not commits else "committed" if transactions else "committed, with no record of its end"
        yield f"{run.partition.name}: the transaction that was left open at offset {run.headers[0].offset} is {verb}."


def _cannot_commit(open_: list[set[_Transaction]], aborted: set[_Transaction]) -> set[_Transaction]:
    """One that is aborted on a partition, or shares a marker with one that must be, is aborted on all.

    Its writer then does that work again, where half of it would damage the log.
    """
    lost = aborted | {each for run in open_ for each in run if each.state != _COMMITTING}
    while more := {each for run in open_ if run & lost for each in run} - lost:
        lost |= more
    return lost


def _runs(log: Path) -> tuple[list[_Run], list[_Run]]:
    """Those that are open, and those that were aborted."""
    open_: list[_Run] = []
    aborted: list[_Run] = []
    for partition in partitions(log):
        runs: dict[int, _Run] = {}
        for batch in batches(segments(partition)):
            header = batch.header
            if header.attributes & CONTROL:
                if (run := runs.pop(header.producer, None)) and batch.records()[0].key == _ABORT:
                    aborted.append(run)
            elif header.attributes & TRANSACTIONAL:
                runs.setdefault(header.producer, _Run(partition, [])).headers.append(header)
        open_ += runs.values()
    return open_, aborted


def _history(log: Path, producers: set[int]) -> _History:
    """A transaction's last record lists no partitions, so the one before it counts."""
    history: _History = defaultdict(list)
    for folder in log.glob("__transaction_state-*"):
        for record in (record for batch in batches(segments(folder)) for record in batch.records() if record.value):
            _, producer, _, _, state, topics = _TRANSACTION.decode(BytesIO(record.value))
            if producer in producers and state in (_ONGOING, _COMMITTING, _ABORTING):
                transaction = _Transaction(_NOT_YET if state == _ONGOING else record.timestamp, producer, state)
                for known in (history[producer, f"{name}-{n}"] for name, numbers, _ in topics or () for n in numbers):
                    if known and known[-1].state == _ONGOING:
                        known.pop()
                    known.append(transaction)
    return history


def _transactions_of(run: _Run, history: _History) -> set[_Transaction]:
    """A batch that seems later than all is of the last, since no batch comes before its transaction's first record."""
    known = history.get((run.producer, run.partition.name), [])
    places = (bisect(known, header.first_time, key=lambda each: each.decided) for header in run.headers)
    return {known[min(place, len(known) - 1)] for place in places if known}


def _append_marker(log: Path, run: _Run, commits: bool) -> None:
    (log / ".kafka_cleanshutdown").unlink(missing_ok=True)  # so Kafka reads the end again, and mends its indexes
    sync(log)
    files = segments(run.partition)
    last = _last_batch(files)
    header = Header(
        offset=max(last.header.next_offset, int(files[-1].stem)),
        leader_epoch=last.header.leader_epoch,
        attributes=TRANSACTIONAL | CONTROL,
        first_time=last.header.last_time,
        last_time=last.header.last_time,
        producer=run.producer,
        producer_epoch=run.headers[-1].producer_epoch,
    )
    with files[-1].open("ab") as segment:
        segment.truncate(last.end if last.file == files[-1] else 0)
        segment.write(encode(header, [(_MARKER_KEY.pack(0, commits), _MARKER_VALUE.pack(0, 0))]))
    sync(files[-1])


def _last_batch(files: list[Path]) -> Batch:
    return next(last for file in reversed(files) for last in deque(batches([file]), maxlen=1))
