"""Every use and override of aiokafka's private parts. Check each before widening its bounds in pyproject.toml."""

import asyncio
import copy
from contextlib import suppress
from typing import Any

from aiokafka import AIOKafkaClient, AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.cluster import ClusterMetadata
from aiokafka.consumer import fetcher
from aiokafka.errors import KafkaConnectionError, KafkaError, ProducerClosed
from aiokafka.producer import sender
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.record.default_records import DefaultRecordBatch, _DefaultRecordBatchPy
from aiokafka.record.memory_records import _MemoryRecordsPy

_FLUSH_SECONDS = 5


class Producer(AIOKafkaProducer):  # type: ignore[misc]
    """An idempotent producer retries for ever, so aiokafka's own would not stop while Kafka is away."""

    async def start(self) -> None:
        try:
            await super().start()
        except BaseException:
            await self.client.close()
            raise

    async def stop(self) -> None:
        with suppress(TimeoutError, KafkaError):  # whoever sent a record has been told its fate
            async with asyncio.timeout(_FLUSH_SECONDS):
                await super().stop()
                return
        self._message_accumulator.fail_all(ProducerClosed())
        while (task := self._sender.sender_task) and task.cancel():  # it takes the first as a hint
            await asyncio.wait([task], timeout=0.1)
        await self.client.close()


def return_to_bootstrap_addresses() -> None:
    """aiokafka uses them once. If every broker that it then learns of moves or is replaced, it is lost for good."""
    original = AIOKafkaClient._metadata_update

    async def metadata_update(client: AIOKafkaClient, metadata: ClusterMetadata, topics: object) -> bool:
        if await original(client, metadata, topics):
            return True
        scout = copy.copy(client)  # bootstrapping the client itself would make it forget its partitions
        scout.cluster = ClusterMetadata()
        try:
            await scout.bootstrap()
        except KafkaConnectionError:
            return False
        client.cluster._brokers = scout.cluster._brokers or client.cluster._brokers
        return bool(await original(client, metadata, topics))

    AIOKafkaClient._metadata_update = metadata_update


async def stop_and_leave_group(consumer: AIOKafkaConsumer) -> None:
    """aiokafka says no goodbye for a member with an id, so the group would wait out its session."""
    if coordinator := consumer._coordinator:
        coordinator._group_instance_id = None
    await consumer.stop()


def raise_group_error(consumer: AIOKafkaConsumer) -> None:
    """aiokafka holds a fatal one, such as a missing ACL, for its own `getmany`, which Faust never calls."""
    if consumer._coordinator and (error := consumer._coordinator._pending_exception):
        raise error


async def topic_error_code(admin: AIOKafkaAdminClient, name: str) -> int:
    """`describe_topics` would create the topic, on a broker that creates topics on demand."""
    metadata = await admin._send_request(MetadataRequest([name], allow_auto_topic_creation=False))
    return int(metadata.topics[0][0])


def tolerate_empty_control_batches() -> None:
    """Compaction can leave a transaction marker's batch empty, and aiokafka then fails on it for ever."""
    original = fetcher.PartitionRecords._contains_abort_marker

    def contains_abort_marker(records: fetcher.PartitionRecords, batch: object) -> bool:
        try:
            return bool(original(records, batch))
        except KafkaError as error:
            # aiokafka raises its base class here, with no code, so only the words tell this case from others.
            if "did not contain any records" not in str(error):
                raise
            return False

    fetcher.PartitionRecords._contains_abort_marker = contains_abort_marker


def begin_transactions_promptly() -> None:
    """A transaction waits for the markers of the last. They take a few milliseconds, and aiokafka sleeps for 20."""
    sender.BACKOFF_OVERRIDE = 0.003


def read_header_keys_leniently() -> None:
    """Brokers accept header keys that are not UTF-8. aiokafka fails on such a record, and on the rest of its batch."""
    fetcher.MemoryRecords = _Records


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
