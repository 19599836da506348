"""The cluster's metadata, as records from which Kafka 4.2.2 starts a new metadata log.

Topics keep their ids, partitions their leader epochs, and no producer id is given out twice: the partitions' own
files hold all three.
"""

import base64
from collections.abc import Iterator
from pathlib import Path

from sliceq.model.errors import SliceqError
from sliceq_cli.stack.move.batches import CONTROL, Header, batches, encode, segments

FOLDER = "__cluster_metadata-0"
RETIRED = "retired-metadata"
BOOTSTRAP = "bootstrap.checkpoint"

_FRAME, _FEATURE, _TOPIC = 1, 12, 2
_KEPT = {
    _TOPIC: "topic",
    3: "partition",
    4: "setting",
    5: "change of a partition",
    9: "removal of a topic",
    15: "producer ids",
    28: "clearing of eligible leaders",
}
"""By a record's type. 4.4.0 writes these as 4.2.2 does. The broker and the controller register again by themselves."""
_VERSION, _VERSION_OF_4_4 = "metadata.version", 33
_FEATURES_OF_4_2 = {
    _VERSION: 29,
    "eligible.leader.replicas.version": 1,
    "group.version": 1,
    "share.version": 1,
    "streams.version": 1,
    "transaction.version": 2,
}
_SNAPSHOT_HEADER, _SNAPSHOT_FOOTER = (b"\0\0\0\3", bytes(11)), (b"\0\0\0\4", bytes(3))


def _feature(name: str, level: int) -> bytes:
    return bytes([_FRAME, _FEATURE, 0, len(name) + 1]) + name.encode() + level.to_bytes(2) + b"\0"


def _records(log: Path) -> Iterator[bytes]:
    """The last snapshot, and the log from where that ends. Each begins with its frame, its type and its version."""
    snapshots = sorted((log / FOLDER).glob("*.checkpoint"))[-1:]
    snapshot_end = int(snapshots[0].name.partition("-")[0]) if snapshots else 0
    for files, start in ((snapshots, 0), (segments(log / FOLDER), snapshot_end)):
        for batch in batches(files):
            if batch.header.next_offset > start and not batch.header.attributes & CONTROL:
                yield from (record.value for record in batch.records() if record.offset >= start)


def is_from_4_4(log: Path) -> bool:
    version = next((each for each in _records(log) if each[1] == _FEATURE and _VERSION.encode() in each), None)
    return version == _feature(_VERSION, _VERSION_OF_4_4)


def partitions(log: Path) -> list[Path]:
    return sorted(each for each in log.iterdir() if each.name.rpartition("-")[2].isdigit() and each.name != FOLDER)


def bootstrap_for_4_2(log: Path) -> bytes:
    kept = [record for record in _records(log) if record[1] in _KEPT]
    _check_every_partition_is_known(log, [record for record in kept if record[1] == _TOPIC])
    values = [*(_feature(*each) for each in _FEATURES_OF_4_2.items()), *kept]
    return b"".join(
        [
            encode(Header(attributes=CONTROL), [_SNAPSHOT_HEADER]),
            *(encode(Header(offset), [(None, value)]) for offset, value in enumerate(values, 1)),
            encode(Header(len(values) + 1, attributes=CONTROL), [_SNAPSHOT_FOOTER]),
        ]
    )


def _check_every_partition_is_known(log: Path, topics: list[bytes]) -> None:
    """Kafka deletes one that its metadata lacks."""
    for partition in partitions(log):
        if (named := partition / "partition.metadata").exists() and (words := named.read_text().split()):
            topic_id = base64.urlsafe_b64decode(f"{words[-1]}==")
            if not any(topic_id in record for record in topics):
                raise SliceqError(f"The metadata in {log / FOLDER} is damaged: it lacks {partition.name}.")
