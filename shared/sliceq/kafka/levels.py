"""The system's format level, which is the lowest of its partitions' positions."""

import asyncio
from collections.abc import Iterable

import msgspec
from aiokafka import AIOKafkaConsumer, TopicPartition

from sliceq.kafka.cluster import DEADLINE_SECONDS, Cluster, Topic
from sliceq.storage.changelog import damaged_state
from sliceq.storage.formats import POSITION_KEY, decode_position

_FIRST_LOOK = 8
"""Offsets. A position ends each transaction, so only markers and aborted records follow the last."""


def system_level(levels: Iterable[int | None]) -> int | None:
    """None if no partition has a position: the system is new."""
    return min(filter(None, levels), default=None)


async def read_levels(cluster: Cluster, partitions: int) -> list[int | None]:
    """Of each partition, from the tail of `state`. None for one that has no position."""
    sources = [TopicPartition(cluster.name(Topic.STATE), partition) for partition in range(partitions)]
    async with asyncio.timeout(DEADLINE_SECONDS), cluster.consumer(fetch_max_wait_ms=10) as consumer:
        first, end = await consumer.beginning_offsets(sources), await consumer.end_offsets(sources)
        positions = [await _last_position(consumer, source, first[source], end[source]) for source in sources]
    try:
        return [None if each is None else decode_position(each, strict=False).format for each in positions]
    except msgspec.DecodeError as error:
        raise damaged_state(POSITION_KEY, error) from None


async def _last_position(consumer: AIOKafkaConsumer, source: TopicPartition, first: int, end: int) -> bytes | None:
    position, span = None, _FIRST_LOOK
    while position is None and end > first:
        start = max(first, end - span)
        consumer.assign([source])
        consumer.seek(source, start)
        while await consumer.position(source) < end:
            for record in (await consumer.getmany(timeout_ms=10)).get(source, ()):
                if record.key == POSITION_KEY:
                    position = record.value
        end, span = start, span * _FIRST_LOOK
    return position
