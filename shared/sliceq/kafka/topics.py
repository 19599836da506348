"""Creates the topics, and refuses ones that would lose or misroute records."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar

from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import KafkaError, TopicAlreadyExistsError, TopicAuthorizationFailedError, for_code
from tenacity import retry, retry_if_exception_type, stop_after_delay, wait_exponential

from sliceq.kafka.aiokafka_internals import topic_error_code
from sliceq.kafka.cluster import Cluster, Topic
from sliceq.kafka.denials import missing_acl, naming_denials
from sliceq.kafka.diagnosis import why_turned_away
from sliceq.model import limits
from sliceq.model.errors import SliceqError
from sliceq.model.times import DAY, MINUTE

T = TypeVar("T")

Partitions = dict[Topic, int]
"""How many partitions each topic has."""

TOMBSTONE_RETENTION = DAY
"""A reader or a broker that is away for longer misses deletions. Every restore reads the tombstones that are kept."""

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
        "delete.retention.ms": TOMBSTONE_RETENTION,
    },
}


async def prepare_topics(cluster: Cluster) -> Partitions:
    return await with_admin(cluster, lambda admin: _prepare(admin, cluster))


async def count_partitions(cluster: Cluster, topic: Topic) -> int:
    """For those that only read, and must create nothing."""
    name = cluster.name(topic)

    async def count(admin: AIOKafkaAdminClient) -> int:
        if name not in await admin.list_topics():
            await check_is_not_hidden(admin, cluster, name)
            raise SliceqError(f"Kafka at {cluster.bootstrap} has no topic {name}; check --kafka and --topic-prefix.")
        return len((await admin.describe_topics([name]))[0]["partitions"])

    return await with_admin(cluster, count)


async def prepare_copy_of_events(cluster: Cluster, name: str) -> int:
    """Creates a topic for a consumer's own use, unless it exists. Gives its number of partitions."""
    if name in map(cluster.name, Topic):
        raise SliceqError(f"{name} is one of sliceq's own topics; name another.")

    async def prepare(admin: AIOKafkaAdminClient) -> int:
        if name not in await admin.list_topics():
            await _create(admin, cluster, {name: Topic.EVENTS})
        return (await _count(admin, [name]))[name]

    return await with_admin(cluster, prepare)


async def with_admin(cluster: Cluster, work: Callable[[AIOKafkaAdminClient], Awaitable[T]]) -> T:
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
                with naming_denials(cluster):
                    await admin.start()
                    return await work(admin)
        except (KafkaError, OSError):
            if cause := await why_turned_away(cluster):  # waiting would not mend it
                raise SliceqError(cause) from None
            raise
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
    if missing := {cluster.name(topic): topic for topic in Topic if cluster.name(topic) not in existing}:
        await _create(admin, cluster, missing)
    found = await _count(admin, [cluster.name(topic) for topic in Topic])
    counts = {topic: found[cluster.name(topic)] for topic in Topic}
    if flaws := fatal_flaws(cluster, counts, await read_configs(admin, cluster.name(Topic.STATE))):
        raise SliceqError(flaws[0])
    return counts


def fatal_flaws(cluster: Cluster, counts: Partitions, state_configs: dict[str, str]) -> list[str]:
    """What keeps every service from starting."""
    flaws = []
    if len({counts[topic] for topic in _BY_LOCATION}) > 1:
        found = ", ".join(f"{cluster.name(topic)} has {counts[topic]}" for topic in _BY_LOCATION)
        flaws.append(f"These topics must have the same number of partitions, but {found}.")
    if (policy := state_configs["cleanup.policy"]) != "compact":
        state = cluster.name(Topic.STATE)
        flaws.append(f"The topic {state} has cleanup.policy={policy}, which would lose state; set it to compact.")
    return flaws


async def check_is_not_hidden(admin: AIOKafkaAdminClient, cluster: Cluster, name: str) -> None:
    """A listing leaves out the topics that we may not describe."""
    if await topic_error_code(admin, name) == TopicAuthorizationFailedError.errno:
        raise SliceqError(missing_acl(cluster, f"describe the topic {name}"))


async def _count(admin: AIOKafkaAdminClient, names: list[str]) -> dict[str, int]:
    described = await admin.describe_topics(names)
    for each in described:
        if each["error_code"]:
            raise for_code(each["error_code"])()  # a new topic takes a moment to appear
    return {each["topic"]: len(each["partitions"]) for each in described}


async def _create(admin: AIOKafkaAdminClient, cluster: Cluster, topics: dict[str, Topic]) -> None:
    """Each name gets the settings of its `Topic`."""
    replicas = min(3, len((await admin.describe_cluster())["brokers"]))
    common = {"max.message.bytes": limits.STORED_RECORD_BYTES, "min.insync.replicas": max(1, replicas - 1)}
    response = await admin.create_topics(
        [
            NewTopic(
                name,
                num_partitions=1 if topic in (Topic.ADMIN, Topic.DEAD_LETTERS) else cluster.new_partitions,
                replication_factor=replicas,
                topic_configs={key: str(value) for key, value in {**common, **_CONFIGS[topic]}.items()},
            )
            for name, topic in topics.items()
        ]
    )
    for name, code, message in response.topic_errors:
        if code == TopicAuthorizationFailedError.errno:
            await check_is_not_hidden(admin, cluster, name)
            raise SliceqError(missing_acl(cluster, f"create the topic {name}"))
        if code not in (0, TopicAlreadyExistsError.errno):
            raise SliceqError(f"Kafka would not create the topic {name}: {message}")


async def read_configs(admin: AIOKafkaAdminClient, topic: str) -> dict[str, str]:
    (response,) = await admin.describe_configs([ConfigResource(ConfigResourceType.TOPIC, topic)])
    ((code, _, _, _, entries),) = response.resources
    if code:
        raise for_code(code)(topic)
    return {name: value for name, value, *_ in entries}
