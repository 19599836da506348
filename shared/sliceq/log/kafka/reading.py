"""Reads a partition up to where it ends now."""

import asyncio
from collections.abc import Callable

from aiokafka import ConsumerRecord, TopicPartition

from sliceq.log.kafka.cluster import DEADLINE_SECONDS, Cluster, Topic
from sliceq.log.storage.changelog import Changelog
from sliceq.model.errors import SliceqError


def place_of(record: ConsumerRecord) -> str:
    return f"partition {record.partition}, offset {record.offset}"


async def read_partition(
    cluster: Cluster, topic: Topic, partition: int, take: Callable[[list[ConsumerRecord], int], None], start: int = 0
) -> int:
    """Gives `take` each batch of committed records, and the end offset. Returns the first offset that is kept."""
    source, loop = TopicPartition(cluster.name(topic), partition), asyncio.get_running_loop()
    consumer = cluster.consumer(fetch_max_wait_ms=50)
    # A commit may be settled although a read_committed reader does not see its end yet.
    prober = cluster.consumer(isolation_level="read_uncommitted")
    open_from: int | None = None
    try:
        async with asyncio.timeout(DEADLINE_SECONDS) as deadline, consumer, prober:
            consumer.assign([source])
            end = (await prober.end_offsets([source]))[source]
            first: int = await consumer.position(source)
            if start > first:
                consumer.seek(source, start)
            while (position := await consumer.position(source)) < end:
                open_from = position if position == consumer.last_stable_offset(source) else None
                for records in (await consumer.getmany(timeout_ms=50)).values():
                    take(records, end)
                    deadline.reschedule(loop.time() + DEADLINE_SECONDS)
    except TimeoutError:
        if open_from is None:
            raise
        raise SliceqError(
            f"A transaction is still open at offset {open_from} of {source.topic}/{partition}. Kafka should end it "
            "within five minutes; if it does not, see docs/repair.md#a-transaction-that-never-ends."
        ) from None
    return first


async def read_state(cluster: Cluster, partition: int, *, strict: bool) -> Changelog:
    changelog = Changelog(strict=strict)

    def feed(records: list[ConsumerRecord], _end: int) -> None:
        for record in records:
            changelog.feed(record.offset, record.key, record.value)

    await read_partition(cluster, Topic.STATE, partition, feed)
    return changelog


async def group_offsets(cluster: Cluster, service: str, topic: Topic, partitions: int) -> list[int | None]:
    """What a service's consumer group has committed, for each partition."""
    sources = [TopicPartition(cluster.name(topic), partition) for partition in range(partitions)]
    async with asyncio.timeout(DEADLINE_SECONDS), cluster.consumer(group_id=cluster.name(service)) as consumer:
        consumer.assign(sources)
        consumer.pause(*sources)
        return [await consumer.committed(source) for source in sources]
