"""Shares a service's input partitions among its workers."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition
from aiokafka.errors import KafkaError

from sliceq.kafka.aiokafka_internals import stop_and_leave_group
from sliceq.kafka.announcements import AnnouncingAssignor, process_name
from sliceq.kafka.cluster import Cluster, Topic
from sliceq.kafka.partition_loop import PartitionLoop, Processor

_SESSION_TIMEOUT_MS = 8000
_PROBE_SECONDS = 2
_LAST_STEP_SECONDS = 5
"""How long a worker that leaves waits for a transaction. The next owner aborts one that is still open."""


@dataclass(frozen=True)
class WorkerOptions:
    worker_id: str | None = None
    """A worker that comes back under the same id takes over at once, without waiting for a time-out."""
    skip_expired: bool = False


async def broker_answers(consumer: AIOKafkaConsumer, topic: str) -> bool:
    try:
        async with asyncio.timeout(_PROBE_SECONDS):
            await consumer.end_offsets([TopicPartition(topic, 0)])
    except (KafkaError, TimeoutError):
        return False
    return True


class GroupMember(ConsumerRebalanceListener):  # type: ignore[misc]
    """The group only says who should own a partition. Fencing is what makes it so.

    A partition that is kept through a rebalance is not restored again: had another worker owned it
    meanwhile, our next commit would fail.
    """

    def __init__(
        self,
        cluster: Cluster,
        service: str,
        topics: list[Topic],
        new_processor: Callable[[Topic, int], Processor],
        options: WorkerOptions,
    ) -> None:
        self._cluster = cluster
        self._group = cluster.name(service)
        self._topics = {cluster.name(topic): topic for topic in topics}
        self._new_processor = new_processor
        self._options = options
        self._consumer = cluster.consumer(
            client_id=options.worker_id or process_name(),  # `doctor` shows it
            group_id=self._group,
            group_instance_id=options.worker_id,
            session_timeout_ms=_SESSION_TIMEOUT_MS,
            heartbeat_interval_ms=1000,
            partition_assignment_strategy=[AnnouncingAssignor],
        )
        self._owned: dict[TopicPartition, tuple[PartitionLoop, asyncio.Task[None]]] = {}
        self._pauses = AsyncExitStack()
        self._rebalancing = asyncio.Lock()
        self._assigned = self._leaving = False
        self._failure: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def run(self) -> None:
        """Until a partition's loop fails."""
        self._consumer.subscribe(list(self._topics), listener=self)
        await self._consumer.start()
        while not self._failure.done():
            # Its partitions are paused. Polling keeps it in the group, and raises the group's errors.
            poll = asyncio.create_task(self._consumer.getmany(timeout_ms=5000))
            try:
                done, _ = await asyncio.wait([poll, self._failure], return_when="FIRST_COMPLETED")
            finally:
                poll.cancel()
            for future in done:
                future.result()

    async def leave(self) -> None:
        """Hands every partition over, between two transactions."""
        self._leaving = True
        with suppress(TimeoutError):
            await asyncio.wait_for(self.on_partitions_revoked(set(self._owned)), _LAST_STEP_SECONDS)
        await asyncio.gather(*map(self._drop, list(self._owned)))
        await stop_and_leave_group(self._consumer)

    async def not_ready(self) -> str | None:
        if not self._assigned:
            return "joining its consumer group"
        if not all(loop.caught_up for loop, _ in self._owned.values()):
            return "catching up"
        return None if await broker_answers(self._consumer, next(iter(self._topics))) else "Kafka does not answer"

    async def on_partitions_revoked(self, revoked: set[TopicPartition]) -> None:
        async with self._rebalancing:
            if self._assigned:
                self._assigned = False
                for loop, _ in list(self._owned.values()):
                    await self._pauses.enter_async_context(loop.paused())

    async def on_partitions_assigned(self, assigned: set[TopicPartition]) -> None:
        try:
            async with self._rebalancing:
                if not self._leaving:  # taking a partition now could fence the worker that inherits it
                    await self._own_only(assigned)
        except Exception as error:  # aiokafka would log it and go on
            self._fail(error)

    async def _own_only(self, assigned: set[TopicPartition]) -> None:
        self._consumer.pause(*assigned)
        await asyncio.gather(*map(self._drop, self._owned.keys() - assigned))
        await self._pauses.aclose()
        for source in assigned - self._owned.keys():
            self._take(source)
        self._assigned = True

    def _take(self, source: TopicPartition) -> None:
        processor = self._new_processor(self._topics[source.topic], source.partition)
        loop = PartitionLoop(self._cluster, self._group, source, processor, self._options.skip_expired)
        task = asyncio.create_task(loop.run())
        task.add_done_callback(lambda task: None if task.cancelled() else self._fail(task.exception()))
        self._owned[source] = loop, task

    async def _drop(self, source: TopicPartition) -> None:
        loop, task = self._owned.pop(source)
        task.cancel()
        await asyncio.wait([task])
        await loop.close()

    def _fail(self, error: BaseException | None) -> None:
        if error and not self._failure.done():
            self._failure.set_exception(error)
