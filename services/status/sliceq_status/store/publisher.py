"""Status's way to write to Kafka, which outlives any one producer."""

import asyncio
import dataclasses
import time
from collections.abc import Sequence
from contextlib import suppress

from aiokafka.errors import KafkaError, MessageSizeTooLargeError

from sliceq.log.kafka.aiokafka_internals import Producer
from sliceq.log.kafka.cluster import Cluster
from sliceq.log.kafka.failures import denial
from sliceq.log.kafka.writable import why_not_writable
from sliceq.log.storage.formats import TICK_HEADER, Tick, encode
from sliceq.model.names import ANY

_PUBLISH_SECONDS = 5
_VERDICT_SECONDS = 1
"""How long a look at Kafka is good for, however many ask."""
_PROBE = Tick(ANY, 1, 0)
"""No location has this name, so it changes nothing."""


class Publisher:
    """After a failed send an idempotent producer has a gap in its sequence, and Kafka refuses all that follows.

    So a producer that fails once, or is late, is replaced.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._given = self._cluster = cluster
        self._producer: Producer | None = None
        self._starting = asyncio.Lock()
        self._stopping: set[asyncio.Task[None]] = set()
        self._failed_topic: str | None = None
        self._verdict: asyncio.Task[str | None] | None = None
        self._judged_at = 0.0

    async def start(self) -> Producer:
        async with self._starting:
            if self._producer is None:
                producer = self._cluster.producer()
                await producer.start()
                self._producer = producer
            return self._producer

    async def send(
        self,
        topic: str,
        value: bytes,
        key: bytes | None = None,
        partition: int | None = None,
        headers: Sequence[tuple[str, bytes]] = (),
    ) -> None:
        """After `KafkaError` or `TimeoutError`, the record may have been written all the same."""
        producer = None
        try:
            async with asyncio.timeout(_PUBLISH_SECONDS):
                producer = await self.start()
                await producer.send_and_wait(topic, value, key, partition, headers=list(headers))
        except (KafkaError, TimeoutError) as error:
            if producer and producer is self._producer:
                self._retire(producer)
            if not isinstance(error, MessageSizeTooLargeError) and not denial(self._given, error):
                self._failed_topic = topic
            raise

    async def send_tick(self, topic: str, tick: Tick, path: int) -> None:
        await self.send(topic, encode(tick), partition=path, headers=[(TICK_HEADER, b"")])

    async def not_ready(self) -> str | None:
        if self._verdict is None or (self._verdict.done() and time.monotonic() - self._judged_at > _VERDICT_SECONDS):
            self._verdict = asyncio.create_task(self._judge())
        reason = await asyncio.shield(self._verdict)
        return reason and f"Kafka takes no writes: {reason}"

    async def _judge(self) -> str | None:
        self._remember_brokers()
        reason = await why_not_writable(self._cluster) or await self._prove_after_failure()
        self._judged_at = time.monotonic()
        return reason

    async def _prove_after_failure(self) -> str | None:
        """A replica that is not ready gets no callers, so it must find out by itself that writes work again."""
        if topic := self._failed_topic:
            with suppress(KafkaError, TimeoutError):
                self._failed_topic = None
                await self.send_tick(topic, _PROBE, 0)
        return self._failed_topic and f"the last one to {self._failed_topic} failed"

    def _remember_brokers(self) -> None:
        """The addresses that were given may be of brokers that have gone since."""
        if self._producer:
            known = (
                f"[{each.host}]:{each.port}" if ":" in each.host else f"{each.host}:{each.port}"
                for each in self._producer.client.cluster.brokers()
            )
            self._cluster = dataclasses.replace(self._given, bootstrap=",".join([self._given.bootstrap, *known]))

    def _retire(self, producer: Producer) -> None:
        self._remember_brokers()
        self._producer = None
        stopping = asyncio.create_task(producer.stop())
        self._stopping.add(stopping)
        stopping.add_done_callback(self._stopping.discard)
