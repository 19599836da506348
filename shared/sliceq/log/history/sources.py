"""Reads files of events, and Kafka's topics."""

import codecs
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from sliceq.log.history.replay import Incomplete
from sliceq.log.kafka.cluster import Cluster, Topic
from sliceq.log.kafka.dead_letters import DeadLetter, read_dead_letter
from sliceq.log.kafka.failures import run_once
from sliceq.log.kafka.reading import place_of, read_partition, read_state
from sliceq.log.kafka.topics import count_partitions
from sliceq.model.errors import SliceqError
from sliceq.model.records import Changes
from sliceq.model.times import Millis, to_rfc3339

Feed = Callable[[bytes, str], None]
"""Takes a record, and words that name its place."""
Progress = Callable[[float], None]
"""Takes the share that has been read."""


def read_file(path: Path, feed: Feed, progress: Progress) -> None:
    for record, where in records_in(path, progress):
        feed(record, where)


def records_in(path: Path, progress: Progress) -> Iterator[tuple[bytes, str]]:
    try:
        file = path.open("rb")
    except OSError as error:
        raise SliceqError(f"{path}: {error.strerror}") from None
    with file:
        size, done = path.stat().st_size, 0
        for number, line in enumerate(file, 1):
            if record := line.removeprefix(codecs.BOM_UTF8).strip():
                yield record, f"line {number}"
            done += len(line)
            if size and number % 1000 == 0:
                progress(done / size)


def feed_record(feed: Feed, record: Any) -> None:
    feed(record.value or b"", place_of(record))


def check_nothing_expired(
    partition: int, first: int, begins: Millis | None = None, since: Millis | None = None
) -> None:
    """For a location that has lost all of its events. Of one that has lost some, the fold says from when."""
    if first and (since is None or begins is None or since <= begins):
        when = "" if begins is None else f", and it now begins at {to_rfc3339(begins)}"
        raise Incomplete(
            f"The log is incomplete: events before offset {first} of partition {partition} are gone{when}."
        )


def read_events_topic(cluster: Cluster, feed: Feed, progress: Progress, since: Millis | None = None) -> None:
    """Partition by partition, which keeps each location's order. Events from before `since` may be gone."""
    begins: dict[int, Millis] = {}

    def take(partitions: int, records: list[Any], end: int) -> None:
        begins.setdefault(records[0].partition, records[0].timestamp)
        for record in records:
            feed_record(feed, record)
        progress((records[-1].partition + records[-1].offset / end) / partitions)

    async def read() -> None:
        partitions = await count_partitions(cluster, Topic.EVENTS)
        for partition in range(partitions):
            first = await read_partition(cluster, Topic.EVENTS, partition, partial(take, partitions))
            check_nothing_expired(partition, first, begins.get(partition), since)

    run_once(cluster, read())


def read_state_topic(cluster: Cluster) -> tuple[Changes, dict[str, int]]:
    """Every record, and the `seq` at which each location stands."""
    records: Changes = {}
    seqs: dict[str, int] = {}

    async def read() -> None:
        for partition in range(await count_partitions(cluster, Topic.STATE)):
            if taken := (await read_state(cluster, partition, strict=False)).take():
                records.update(taken[0])
                seqs.update({location: seq for location, (seq, _) in taken[1].clocks.items()})

    run_once(cluster, read())
    return records, seqs


def read_dead_letters(cluster: Cluster, take: Callable[[DeadLetter], None]) -> None:
    def take_batch(records: list[Any], _end: int) -> None:
        for record in records:
            take(read_dead_letter(record))

    async def read() -> None:
        for partition in range(await count_partitions(cluster, Topic.DEAD_LETTERS)):
            await read_partition(cluster, Topic.DEAD_LETTERS, partition, take_batch)

    run_once(cluster, read())
