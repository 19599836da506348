"""Creates the topics, and refuses ones that would lose or misroute records."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import KafkaError, TopicAuthorizationFailedError, for_code
from tenacity import retry, retry_if_exception_type, stop_after_delay, wait_exponential

from sliceq.log.kafka.cluster import Cluster, Topic
from sliceq.log.kafka.creation import check_is_not_hidden, create_topics
from sliceq.log.kafka.diagnosis import why_turned_away
from sliceq.log.kafka.failures import naming_denials
from sliceq.model import limits
from sliceq.model.errors import SliceqError

T = TypeVar("T")

Partitions = dict[Topic, int]
"""How many partitions each topic has."""

_BY_LOCATION = (Topic.ADMITTED, Topic.EVENTS, Topic.STATE)
WRITTEN_BY_WORKERS = (*_BY_LOCATION, Topic.DEAD_LETTERS)


class Unreachable(SliceqError):
    pass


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
            await create_topics(admin, cluster, {name: Topic.EVENTS}, await _record_bytes(admin, cluster))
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
        raise Unreachable(f"Kafka is unreachable at {cluster.bootstrap}; check --kafka, and that it runs.") from None
    finally:
        chatter.setLevel(logging.NOTSET)


async def _prepare(admin: AIOKafkaAdminClient, cluster: Cluster) -> Partitions:
    existing = set(await admin.list_topics())
    if missing := {cluster.name(topic): topic for topic in Topic if cluster.name(topic) not in existing}:
        await create_topics(admin, cluster, missing, await _record_bytes(admin, cluster))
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


async def _count(admin: AIOKafkaAdminClient, names: list[str]) -> dict[str, int]:
    described = await admin.describe_topics(names)
    for each in described:
        if each["error_code"]:
            raise for_code(each["error_code"])()  # a new topic takes a moment to appear
    return {each["topic"]: len(each["partitions"]) for each in described}


async def read_record_bytes(cluster: Cluster) -> int:
    """The size that this system's limits follow from."""
    return await with_admin(cluster, lambda admin: _record_bytes(admin, cluster)) or limits.STORED_RECORD_BYTES


async def _record_bytes(admin: AIOKafkaAdminClient, cluster: Cluster) -> int | None:
    """Of the topics that exist and whose settings we may read: a service's ACLs show it only those of `state`."""
    sizes = []
    for name in set(await admin.list_topics()).intersection(map(cluster.name, WRITTEN_BY_WORKERS)):
        with suppress(TopicAuthorizationFailedError):
            sizes.append(int((await read_configs(admin, name))["max.message.bytes"]))
    return min(limits.STORED_RECORD_BYTES, *sizes) if sizes else None


async def read_configs(admin: AIOKafkaAdminClient, topic: str) -> dict[str, str]:
    (response,) = await admin.describe_configs([ConfigResource(ConfigResourceType.TOPIC, topic)])
    ((code, _, _, _, entries),) = response.resources
    if code:
        raise for_code(code)(topic)
    return {name: value for name, value, *_ in entries}
