"""The I/O of the on-call commands: files of events, and Kafka's topics."""

import asyncio
import codecs
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from aiokafka.errors import KafkaError

from sliceq.history.dead_letters import Redrive
from sliceq.history.replay import Incomplete
from sliceq.kafka.cluster import DEADLINE_SECONDS, Cluster, Topic
from sliceq.kafka.dead_letters import DeadLetter, read_dead_letter
from sliceq.kafka.reading import read_partition, read_state
from sliceq.kafka.topics import count_partitions
from sliceq.model.errors import SliceqError
from sliceq.model.records import Changes

_SENDS_AT_ONCE = 1000

Feed = Callable[[bytes, str], None]
"""Takes a record, and words that name its place."""
Progress = Callable[[float], None]
"""Takes the share that has been read."""


def read_file(path: Path, feed: Feed, progress: Progress) -> None:
    try:
        file = path.open("rb")
    except OSError as error:
        raise SliceqError(f"{path}: {error.strerror}") from None
    with file:
        size, done = path.stat().st_size, 0
        for number, line in enumerate(file, 1):
            if record := line.removeprefix(codecs.BOM_UTF8).strip():
                feed(record, f"line {number}")
            done += len(line)
            if size and number % 1000 == 0:
                progress(done / size)


def read_events_topic(cluster: Cluster, feed: Feed, progress: Progress) -> None:
    """Partition by partition, which keeps each location's order."""

    def take(partitions: int, records: list[Any], end: int) -> None:
        for record in records:
            feed(record.value or b"", f"partition {record.partition}, offset {record.offset}")
        progress((records[-1].partition + records[-1].offset / end) / partitions)

    async def read() -> None:
        partitions = await count_partitions(cluster, Topic.EVENTS)
        for partition in range(partitions):
            if first := await read_partition(cluster, Topic.EVENTS, partition, partial(take, partitions)):
                # No location that remains has lost any, or `feed` would have said from when.
                raise Incomplete(
                    f"The log is incomplete: events before offset {first} of partition {partition} are gone."
                )

    _run(cluster, read)


def read_state_topic(cluster: Cluster) -> tuple[Changes, dict[str, int]]:
    """Every record, and the `seq` at which each location stands."""
    records: Changes = {}
    seqs: dict[str, int] = {}

    async def read() -> None:
        for partition in range(await count_partitions(cluster, Topic.STATE)):
            if taken := (await read_state(cluster, partition)).take():
                records.update(taken[0])
                seqs.update({location: seq for location, (seq, _) in taken[1].clocks.items()})

    _run(cluster, read)
    return records, seqs


def read_dead_letters(cluster: Cluster, take: Callable[[DeadLetter], None]) -> None:
    def take_batch(records: list[Any], _end: int) -> None:
        for record in records:
            take(read_dead_letter(record))

    async def read() -> None:
        for partition in range(await count_partitions(cluster, Topic.DEAD_LETTERS)):
            await read_partition(cluster, Topic.DEAD_LETTERS, partition, take_batch)

    _run(cluster, read)


def publish_again(cluster: Cluster, redrives: list[Redrive]) -> None:
    async def publish() -> None:
        await count_partitions(cluster, Topic.REQUESTS)  # a wrong prefix must not create a topic
        async with cluster.producer() as producer:
            for start in range(0, len(redrives), _SENDS_AT_ONCE):
                async with asyncio.timeout(DEADLINE_SECONDS):
                    some = redrives[start : start + _SENDS_AT_ONCE]
                    await asyncio.gather(
                        *[await producer.send(cluster.name(r.channel), r.record, r.subject.encode()) for r in some]
                    )

    _run(cluster, publish)


def _run(cluster: Cluster, read: Callable[[], Any]) -> None:
    try:
        asyncio.run(read())
    except (TimeoutError, KafkaError):
        raise SliceqError(f"Kafka at {cluster.bootstrap} stopped answering; try again.") from None
