"""Plain consumers of `events`, for `watch` and for the transition metric."""

import asyncio
import re

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.errors import KafkaError

from sliceq.log.kafka.cluster import DEADLINE_SECONDS, Cluster, Topic
from sliceq.model.errors import Code, ErrorReason, Refused, quoted

FROM_THE_START = "start"

_QUIET_MILLIS = 1000
_CURSOR = re.compile(r"[0-9]{1,18}(\.[0-9]{1,18})*")


class EventFeed:
    """A cursor is the next offset of each partition, so it is good on any replica."""

    def __init__(self, cluster: Cluster, partitions: int) -> None:
        self.consumer: AIOKafkaConsumer = cluster.consumer(fetch_max_wait_ms=250)
        self._sources = [TopicPartition(cluster.name(Topic.EVENTS), partition) for partition in range(partitions)]
        self._offsets: list[int] = []

    @property
    def cursor(self) -> str:
        return ".".join(map(str, self._offsets))

    async def open(self, cursor: str | None) -> None:
        """With no cursor, it gives what happens from now on."""
        try:
            async with asyncio.timeout(DEADLINE_SECONDS):
                await self.consumer.start()
                self.consumer.assign(self._sources)
                first = await self.consumer.beginning_offsets(self._sources)
                end = await self.consumer.end_offsets(self._sources)
        except (KafkaError, TimeoutError):
            raise Refused(Code.UNAVAILABLE, "Kafka does not answer; try again shortly") from None
        bounds = [(first[source], end[source]) for source in self._sources]
        self._offsets = _offsets_at(cursor, bounds)
        for source, offset in zip(self._sources, self._offsets, strict=True):
            self.consumer.seek(source, offset)

    async def batch(self, most: int) -> list[tuple[ConsumerRecord, str]]:
        """The next records, each with the cursor just past it. It is empty after a quiet while."""
        batch = []
        for records in (await self.consumer.getmany(timeout_ms=_QUIET_MILLIS, max_records=most)).values():
            for record in records:
                self._offsets[record.partition] = record.offset + 1
                batch.append((record, self.cursor))
        return batch

    async def values(self, most: int) -> list[bytes]:
        """The same, for one who needs no cursor."""
        fetched = await self.consumer.getmany(timeout_ms=_QUIET_MILLIS, max_records=most)
        return [record.value for records in fetched.values() for record in records]

    async def close(self) -> None:
        await self.consumer.stop()


def _offsets_at(cursor: str | None, bounds: list[tuple[int, int]]) -> list[int]:
    if not cursor:
        return [end for _, end in bounds]
    if cursor == FROM_THE_START:
        return [first for first, _ in bounds]
    offsets = [int(part) for part in cursor.split(".")] if _CURSOR.fullmatch(cursor) else []
    if len(offsets) != len(bounds) or any(offset > end for offset, (_, end) in zip(offsets, bounds, strict=True)):
        raise Refused(
            Code.INVALID_ARGUMENT,
            f"{quoted(cursor)} is not an id from this stream, or `start`",
            field="after",
            reason=ErrorReason.INVALID_VALUE,
        )
    if any(offset < first for offset, (first, _) in zip(offsets, bounds, strict=True)):
        raise Refused(Code.FAILED_PRECONDITION, "events since then have expired; go on from `start`", field="after")
    return offsets
