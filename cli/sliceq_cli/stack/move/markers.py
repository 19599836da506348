"""Ends the transactions that Kafka 4.4.0 decided and then left open on a partition (KAFKA-20734).

Readers cannot pass such a one, and Kafka never returns to it. Its own log of transactions says how each ended.
"""

import struct
from collections.abc import Iterator
from enum import IntEnum
from io import BytesIO
from pathlib import Path

from aiokafka.protocol.types import CompactArray, CompactString, Int8, Int16, Int32, Int64, Schema, TaggedFields

from sliceq_cli.private_files import sync
from sliceq_cli.stack.move.batches import CONTROL, TRANSACTIONAL, Batch, Header, batches, encode, segments
from sliceq_cli.stack.move.metadata import partitions


class _State(IntEnum):
    ONGOING = 1
    ABORTING = 3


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


def write_lost_markers(log: Path) -> Iterator[str]:
    """Says what it does."""
    states = _last_states(log)
    for partition in partitions(log):
        open_, last = _open_transactions(partition)
        for first, latest in open_:
            state = states.get((first.producer, partition.name))
            if state == _State.ONGOING:  # the coordinator still has it
                continue
            # Compaction may have taken the decision. sliceq aborts only after a crash, and commits all the time.
            commits = state != _State.ABORTING
            assert last
            last = _append(log, last, latest, commits)
            verb = "aborted" if not commits else "committed" if state else "taken for committed, with no record of it"
            yield f"{partition.name}: the transaction that was left open at offset {first.offset} is {verb}."


def _last_states(log: Path) -> dict[tuple[int, str], int]:
    """Of each producer's last transaction on each partition. Once one is complete it lists no partitions."""
    states: dict[tuple[int, str], int] = {}
    for folder in log.glob("__transaction_state-*"):
        for batch in batches(segments(folder)):
            for value in filter(None, (record.value for record in batch.records())):
                _, producer, _, _, state, topics = _TRANSACTION.decode(BytesIO(value))
                states |= {(producer, f"{topic}-{n}"): state for topic, numbers, _ in topics or () for n in numbers}
    return states


def _open_transactions(partition: Path) -> tuple[list[tuple[Header, Header]], Batch | None]:
    """The first and the latest batch of each, and the partition's last."""
    open_: dict[int, tuple[Header, Header]] = {}
    batch = None
    for batch in batches(segments(partition)):
        header = batch.header
        if header.attributes & CONTROL:
            open_.pop(header.producer, None)
        elif header.attributes & TRANSACTIONAL:
            open_[header.producer] = open_.get(header.producer, (header,))[0], header
    return list(open_.values()), batch


def _append(log: Path, last: Batch, transaction: Header, commits: bool) -> Batch:
    (log / ".kafka_cleanshutdown").unlink(missing_ok=True)  # so Kafka reads the end again, and mends its indexes
    sync(log)
    segment = segments(last.file.parent)[-1]
    header = Header(
        offset=max(last.header.next_offset, int(segment.stem)),
        leader_epoch=last.header.leader_epoch,
        attributes=TRANSACTIONAL | CONTROL,
        first_time=last.header.last_time,
        last_time=last.header.last_time,
        producer=transaction.producer,
        producer_epoch=transaction.producer_epoch,
    )
    position = last.end if last.file == segment else 0
    marker = encode(header, [(_MARKER_KEY.pack(0, commits), _MARKER_VALUE.pack(0, 0))])
    with segment.open("r+b") as file:
        file.truncate(position)
        file.seek(position)
        file.write(marker)
    sync(segment)
    return Batch(header._replace(length=len(marker) - header.size), segment, position)
