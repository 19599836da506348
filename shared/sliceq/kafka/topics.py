"""Creates the topics, and refuses ones that would lose or misroute records."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar

from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import KafkaError, TopicAlreadyExistsError, for_code
from tenacity import retry, retry_if_exception_type, stop_after_delay, wait_exponential

from sliceq.kafka.cluster import Cluster, Topic
from sliceq.model import limits
from sliceq.model.errors import SliceqError
from sliceq.model.times import DAY, MINUTE

T = TypeVar("T")

Partitions = dict[Topic, int]
"""How many partitions each topic has."""

_BY_LOCATION = (Topic.ADMITTED, Topic.EVENTS, Topic.STATE)
# The broker's own clock, so that a producer's old timestamps cannot expire a record early.
_IN_TRANSIT: dict[str, object] = {"retention.ms": 30 * DAY, "message.timestamp.type": "LogAppendTime"}
_CONFIGS: dict[Topic, dict[str, object]] = {
    Topic.REQUESTS: _IN_TRANSIT,
    Topic.ADMIN: _IN_TRANSIT,
    Topic.ADMITTED: _IN_TRANSIT,
    Topic.DEAD_LETTERS: _IN_TRANSIT,
    Topic.EVENTS: {"retention.ms": -1},
    Topic.STATE: {
        "cleanup.policy": "compact",
        "segment.bytes": 64 * limits.MIB,  # the open segment is never compacted, and every restore reads it
        "min.compaction.lag.ms": 10 * MINUTE,
    },
}


async def prepare_topics(cluster: Cluster) -> Partitions:
    return await _with_admin(cluster, lambda admin: _prepare(admin, cluster))


async def count_partitions(cluster: Cluster, topic: Topic) -> int:
    """For those that only read, and must create nothing."""
    name = cluster.name(topic)

    async def count(admin: AIOKafkaAdminClient) -> int:
        if name not in await admin.list_topics():
            raise SliceqError(f"Kafka at {cluster.bootstrap} has no topic {name}; check --kafka and --topic-prefix.")
        return len((await admin.describe_topics([name]))[0]["partitions"])

    return await _with_admin(cluster, count)


async def _with_admin(cluster: Cluster, work: Callable[[AIOKafkaAdminClient], Awaitable[T]]) -> T:
    @retry(
        retry=retry_if_exception_type((KafkaError, OSError)),
        wait=wait_exponential(0.1, max=2),
        stop=stop_after_delay(cluster.connect_seconds),
        reraise=True,
    )
    async def attempt() -> T:
        admin = cluster.admin()
        try:
            async with asyncio.timeout(max(cluster.connect_seconds, 5)):
                await admin.start()
                return await work(admin)
        finally:
            await admin.close()

    # The one sentence below says all that aiokafka would log on each try.
    chatter = logging.getLogger("aiokafka")
    chatter.setLevel(logging.CRITICAL)
    try:
        return await attempt()
    except (KafkaError, OSError, ValueError):
        raise SliceqError(f"Kafka is unreachable at {cluster.bootstrap}; check --kafka, and that it runs.") from None
    finally:
        chatter.setLevel(logging.NOTSET)


async def _prepare(admin: AIOKafkaAdminClient, cluster: Cluster) -> Partitions:
    existing = set(await admin.list_topics())
    if missing := [topic for topic in Topic if cluster.name(topic) not in existing]:
        await _create(admin, cluster, missing)
    described = {each["topic"]: each for each in await admin.describe_topics([cluster.name(t) for t in Topic])}
    for each in described.values():
        if each["error_code"]:
            raise for_code(each["error_code"])()  # a new topic takes a moment to appear
    counts = {topic: len(described[cluster.name(topic)]["partitions"]) for topic in Topic}
    if len({counts[topic] for topic in _BY_LOCATION}) > 1:
        found = ", ".join(f"{cluster.name(topic)} has {counts[topic]}" for topic in _BY_LOCATION)
        raise SliceqError(f"These topics must have the same number of partitions, but {found}.")
    await _check_compacted(admin, cluster.name(Topic.STATE))
    return counts


async def _create(admin: AIOKafkaAdminClient, cluster: Cluster, topics: list[Topic]) -> None:
    replicas = min(3, len((await admin.describe_cluster())["brokers"]))
    common = {"max.message.bytes": limits.STORED_RECORD_BYTES, "min.insync.replicas": max(1, replicas - 1)}
    response = await admin.create_topics(
        [
            NewTopic(
                cluster.name(topic),
                num_partitions=1 if topic in (Topic.ADMIN, Topic.DEAD_LETTERS) else cluster.new_partitions,
                replication_factor=replicas,
                topic_configs={key: str(value) for key, value in {**common, **_CONFIGS[topic]}.items()},
            )
            for topic in topics
        ]
    )
    for name, code, message in response.topic_errors:
        if code not in (0, TopicAlreadyExistsError.errno):
            raise SliceqError(f"Kafka would not create the topic {name}: {message}")


async def _check_compacted(admin: AIOKafkaAdminClient, topic: str) -> None:
    resource = ConfigResource(ConfigResourceType.TOPIC, topic, configs={"cleanup.policy": None})
    (response,) = await admin.describe_configs([resource])
    ((code, _, _, _, entries),) = response.resources
    if code:
        raise for_code(code)()
    if (policy := entries[0][1]) != "compact":
        raise SliceqError(f"The topic {topic} has cleanup.policy={policy}, which would lose state; set it to compact.")
