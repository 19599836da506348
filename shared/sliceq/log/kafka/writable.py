"""Whether Kafka would take a write to each of our topics now. It writes nothing to find out."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from aiokafka.admin.config_resource import ConfigResourceType
from aiokafka.errors import KafkaError
from aiokafka.protocol.admin import DescribeConfigsRequest
from aiokafka.protocol.metadata import MetadataRequest

from sliceq.log.kafka.cluster import Cluster, Topic
from sliceq.log.kafka.diagnosis import Address, addresses_of, connected

NO_BROKER = "no broker answers"

_MIN_IN_SYNC = "min.insync.replicas"
_ANSWER_SECONDS = 2


class Replicas(NamedTuple):
    """Of one partition, by broker id."""

    leader: int
    all: list[int]
    in_sync: list[int]


class TopicHealth(NamedTuple):
    partitions: dict[int, Replicas]
    min_in_sync: int


def obstacles(topics: dict[str, TopicHealth], answering: set[int]) -> Iterator[str]:
    """A write waits for every in-sync replica, and controllers that have lost their quorum drop none from that list."""
    for name, topic in topics.items():
        if not topic.partitions:
            yield f"the topic {name} is missing"
        for number, replicas in sorted(topic.partitions.items()):
            needed, have = min(topic.min_in_sync, len(replicas.all)), len(replicas.in_sync)
            if replicas.leader < 0:
                yield f"{name}/{number} has no leader"
            elif have < needed:
                yield f"{name}/{number} has {have} of the {needed} replicas in sync that {_MIN_IN_SYNC} asks for"
            elif silent := set(replicas.in_sync) - answering:
                yield f"{name}/{number} waits for broker {min(silent)}, which does not answer"


async def why_not_writable(cluster: Cluster) -> str | None:
    """On connections of its own, so that nothing it says is stale."""
    asking = [asyncio.create_task(_describe(cluster, address)) for address in addresses_of(cluster)]
    try:
        for answer in asyncio.as_completed(asking):
            if described := await answer:
                break
        else:
            return NO_BROKER
    finally:
        for task in asking:
            task.cancel()
    topics, brokers = described
    ours = list(brokers.keys() & {n for t in topics.values() for each in t.partitions.values() for n in each.in_sync})
    answers = await asyncio.gather(*(_ask(cluster, brokers[id_], MetadataRequest([])) for id_ in ours))
    return next(obstacles(topics, {id_ for id_, answer in zip(ours, answers, strict=True) if answer}), None)


async def _describe(cluster: Cluster, address: Address) -> tuple[dict[str, TopicHealth], dict[int, Address]] | None:
    names = [cluster.name(topic) for topic in Topic]
    settings = DescribeConfigsRequest([(ConfigResourceType.TOPIC, name, [_MIN_IN_SYNC]) for name in names])
    if not (answers := await _ask(cluster, address, MetadataRequest(names, allow_auto_topic_creation=False), settings)):
        return None
    metadata, configs = answers
    least = {name: int(value) for _, _, _, name, entries in configs.resources for _, value, *_ in entries}
    # A service's ACLs show it only the settings of `state`. Topics that were made together are alike.
    usual = least.get(cluster.name(Topic.STATE), 1)
    topics = {
        name: TopicHealth({number: Replicas(*rest[:3]) for _, number, *rest in partitions}, least.get(name, usual))
        for _, name, _, partitions, *_ in metadata.topics
    }
    return topics, {id_: (host, port) for id_, host, port, *_ in metadata.brokers}


async def _ask(cluster: Cluster, address: Address, *requests: object) -> list[Any] | None:
    with suppress(KafkaError, OSError):
        async with asyncio.timeout(_ANSWER_SECONDS), connected(address, cluster.security) as connection:
            return [await connection.send(request) for request in requests]
    return None
