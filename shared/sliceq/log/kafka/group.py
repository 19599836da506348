"""Shares a service's input partitions among its workers."""

import asyncio
import os
import socket
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from typing import Any

import structlog
from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition
from aiokafka.errors import InconsistentGroupProtocolError, InvalidSessionTimeoutError, KafkaError

from sliceq.log.kafka.aiokafka_internals import stop_and_leave_group
from sliceq.log.kafka.assignment import StickyAssignor
from sliceq.log.kafka.cluster import Cluster, Topic
from sliceq.log.kafka.partition_loop import PartitionLoop, Processor
from sliceq.log.kafka.topics import Partitions
from sliceq.model.errors import SliceqError
from sliceq.model.settings import SESSION_SECONDS

_SESSIONS_THAT_BROKERS_TAKE = (6, 8)
"""Kafka's least unless it is told otherwise, and a longer one for brokers that ask for more."""
_HEARTBEATS_PER_SESSION = 8
"""A heartbeat is also how a worker learns that another has gone."""
_REBALANCE_MS = 8000
"""How long the group waits for a worker that is in a step."""
_WARM_UP_SECONDS = 60
"""After that it joins all the same, since it may be the only worker."""
_PROBE_SECONDS = 2
_LAST_STEP_SECONDS = 5
"""How long a worker that leaves waits for a transaction. The next owner aborts one that is still open."""

_log = structlog.get_logger()


@dataclass(frozen=True)
class WorkerOptions:
    worker_id: str | None = None
    """A worker that comes back under the same id takes over at once, without waiting for a time-out."""
    skip_expired: bool = False
    session_seconds: float = SESSION_SECONDS
    """A worker that is silent for this long is replaced."""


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
        self._session_seconds = options.session_seconds
        self._consumer = self._new_consumer()
        self._owned: dict[TopicPartition, tuple[PartitionLoop, asyncio.Task[None]]] = {}
        self._standbys: dict[TopicPartition, tuple[Processor, asyncio.Task[None]]] = {}
        self._pauses = AsyncExitStack()
        self._rebalancing = asyncio.Lock()
        self._assigned = self._leaving = False
        self._failure: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def warm_up(self, partitions: Partitions) -> None:
        """Before `run`: a partition that moved here sooner would go unanswered while its state is read."""
        sources = [TopicPartition(name, n) for name, topic in self._topics.items() for n in range(partitions[topic])]
        warm: asyncio.Future[Any] = asyncio.gather(*(self._stand_by(source).wait() for source in sources))
        await asyncio.wait([warm, self._failure], timeout=_WARM_UP_SECONDS, return_when="FIRST_COMPLETED")
        warm.cancel()
        if self._failure.done():
            self._failure.result()

    async def run(self) -> None:
        """Until a partition's loop fails."""
        await self._join()
        while not self._failure.done():
            # Its partitions are paused. Polling keeps it in the group, and raises the group's errors.
            poll = asyncio.create_task(self._consumer.getmany(timeout_ms=5000))
            try:
                done, _ = await asyncio.wait([poll, self._failure], return_when="FIRST_COMPLETED")
            finally:
                poll.cancel()
            for future in done:
                future.result()

    def _new_consumer(self) -> AIOKafkaConsumer:
        session_ms = round(self._session_seconds * 1000)
        return self._cluster.consumer(
            client_id=self._options.worker_id or f"{socket.gethostname()}-{os.getpid()}",  # `doctor` shows it
            group_id=self._group,
            group_instance_id=self._options.worker_id,
            session_timeout_ms=session_ms,
            heartbeat_interval_ms=min(1000, session_ms // _HEARTBEATS_PER_SESSION),
            rebalance_timeout_ms=_REBALANCE_MS,
            partition_assignment_strategy=[StickyAssignor()],
        )

    async def _join(self) -> None:
        while True:
            self._consumer.subscribe(list(self._topics), listener=self)
            try:
                await self._consumer.start()
            except InvalidSessionTimeoutError:
                await self._try_a_longer_session()
            except InconsistentGroupProtocolError:
                await self._wait_for_older_workers()
            else:
                return

    async def _try_a_longer_session(self) -> None:
        refused = f"Kafka refuses a session time-out of {self._session_seconds:g} s"
        longer = [seconds for seconds in _SESSIONS_THAT_BROKERS_TAKE if seconds > self._session_seconds]
        if not longer:
            bounds = "group.min.session.timeout.ms and group.max.session.timeout.ms"
            raise SliceqError(f"{refused}; give a --session-timeout between the brokers' {bounds}.")
        _log.warning(f"{refused}, so a failover takes over {longer[0]} s; see its group.min.session.timeout.ms")
        await self._consumer.stop()
        self._session_seconds = longer[0]
        self._consumer = self._new_consumer()

    async def _wait_for_older_workers(self) -> None:
        """One that was killed stays in the group until its session times out."""
        _log.warning("workers of an older release are still in the group; this one starts once they have stopped")
        await self._consumer.stop()
        await asyncio.sleep(_PROBE_SECONDS)
        self._consumer = self._new_consumer()

    async def leave(self) -> None:
        """Hands every partition over, between two transactions."""
        self._leaving = True
        with suppress(TimeoutError):
            await asyncio.wait_for(self.on_partitions_revoked(set(self._owned)), _LAST_STEP_SECONDS)
        await asyncio.gather(*map(self._drop, list(self._owned)))
        for _, following in self._standbys.values():
            following.cancel()
        await stop_and_leave_group(self._consumer)

    async def not_ready(self) -> str | None:
        if not self._assigned:
            return "joining its consumer group" if self._consumer.subscription() else "catching up"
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
        lost = self._owned.keys() - assigned
        await asyncio.gather(*map(self._drop, lost))
        await self._pauses.aclose()
        for source in assigned - self._owned.keys():
            await self._take(source)
        for source in lost:
            self._stand_by(source)
        self._assigned = True

    def _stand_by(self, source: TopicPartition) -> asyncio.Event:
        processor, caught_up = self._processor_for(source), asyncio.Event()
        self._standbys[source] = processor, self._start(processor.stand_by(caught_up))
        return caught_up

    def _processor_for(self, source: TopicPartition) -> Processor:
        return self._new_processor(self._topics[source.topic], source.partition)

    def _start(self, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        task.add_done_callback(lambda task: None if task.cancelled() else self._fail(task.exception()))
        return task

    async def _take(self, source: TopicPartition) -> None:
        if source in self._standbys:
            processor, following = self._standbys.pop(source)
            following.cancel()
            await asyncio.wait([following])
        else:
            processor = self._processor_for(source)
        processor.ownership.session_seconds = self._session_seconds
        loop = PartitionLoop(self._cluster, self._group, source, processor, self._options.skip_expired)
        self._owned[source] = loop, self._start(loop.run())

    async def _drop(self, source: TopicPartition) -> None:
        loop, task = self._owned.pop(source)
        task.cancel()
        await asyncio.wait([task])
        await loop.close()

    def _fail(self, error: BaseException | None) -> None:
        if error and not self._failure.done():
            self._failure.set_exception(error)
