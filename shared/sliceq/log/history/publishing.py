"""Publishes records again: corrected dead letters, and events for a consumer that has lost them."""

import asyncio
from collections.abc import Iterable
from itertools import islice
from typing import Any

from sliceq.log.history.dead_letters import Redrive
from sliceq.log.kafka.cluster import DEADLINE_SECONDS, Cluster, Topic
from sliceq.log.kafka.failures import run_once
from sliceq.log.kafka.topics import count_partitions, prepare_copy_of_events
from sliceq.log.kafka.transactions import routed_event

_SENDS_AT_ONCE = 1000


def publish_again(cluster: Cluster, redrives: list[Redrive]) -> None:
    async def publish() -> None:
        await count_partitions(cluster, Topic.REQUESTS)  # a wrong prefix must not create a topic
        await _send(
            cluster,
            ({"topic": cluster.name(r.channel), "value": r.record, "key": r.subject.encode()} for r in redrives),
        )

    run_once(cluster, publish())


def publish_events(cluster: Cluster, topic: str, events: Iterable[bytes]) -> None:
    """With the keys and headers that they had, and each location's in order."""

    async def publish() -> None:
        partitions = await prepare_copy_of_events(cluster, topic)
        records = (routed_event(event, partitions) for event in events)
        await _send(cluster, ({**record._asdict(), "topic": topic} for record in records))

    run_once(cluster, publish())


async def _send(cluster: Cluster, sends: Iterable[dict[str, Any]]) -> None:
    rest = iter(sends)
    async with asyncio.timeout(DEADLINE_SECONDS) as deadline, cluster.producer() as producer:
        while some := list(islice(rest, _SENDS_AT_ONCE)):
            deadline.reschedule(asyncio.get_running_loop().time() + DEADLINE_SECONDS)
            await asyncio.gather(*[await producer.send(**send) for send in some])
