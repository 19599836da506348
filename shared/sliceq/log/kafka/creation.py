"""Creates topics, with as many replicas and as large records as the cluster is meant for."""

import logging

from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import (
    InvalidConfigurationError,
    InvalidReplicationFactorError,
    PolicyViolationError,
    TopicAlreadyExistsError,
    TopicAuthorizationFailedError,
)

from sliceq.log.kafka.aiokafka_internals import topic_error_code
from sliceq.log.kafka.cluster import Cluster, Topic
from sliceq.log.kafka.failures import missing_acl
from sliceq.model import limits
from sliceq.model.errors import SliceqError
from sliceq.model.times import DAY, MINUTE

TOMBSTONE_RETENTION = DAY
"""A reader or a broker that is away for longer misses deletions. Every restore reads the tombstones that are kept."""

_USUAL_REPLICAS = 3
_GROUP_REPLICAS = "offsets.topic.replication.factor"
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

_log = logging.getLogger(__name__)
"""Not structlog's, since commands create topics too."""


async def check_is_not_hidden(admin: AIOKafkaAdminClient, cluster: Cluster, name: str) -> None:
    """A listing leaves out the topics that we may not describe."""
    if await topic_error_code(admin, name) == TopicAuthorizationFailedError.errno:
        raise SliceqError(missing_acl(cluster, f"describe the topic {name}"))


async def create_topics(
    admin: AIOKafkaAdminClient, cluster: Cluster, topics: dict[str, Topic], record_bytes: int | None
) -> None:
    """Each name gets the settings of its `Topic`. `record_bytes` is that of the topics that exist already."""
    replicas = cluster.new_topics.replicas or await _usual_replicas(admin, cluster)
    min_in_sync = cluster.new_topics.min_in_sync or max(1, replicas - 1)
    if min_in_sync > replicas:
        raise SliceqError(
            f"--min-insync-replicas is {min_in_sync}, but new topics get a replication factor of {replicas}; "
            "lower it, or raise --replication-factor."
        )

    async def refusals(size: int) -> list[tuple[str, int, str]]:
        common = {"max.message.bytes": size, "min.insync.replicas": min_in_sync}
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
        return [each for each in response.topic_errors if each[1] not in (0, TopicAlreadyExistsError.errno)]

    asked = cluster.new_topics.record_bytes or record_bytes
    refused = await refusals(asked or limits.STORED_RECORD_BYTES)
    if not asked and any(
        code in (PolicyViolationError.errno, InvalidConfigurationError.errno) for _, code, _ in refused
    ):
        refused = await refusals(limits.SMALL_RECORD_BYTES)
        if not refused:
            _log.warning("Kafka refuses topics for records of 16 MiB, so these take 1 MiB, with lower limits.")
    for name, code, message in refused:
        if code == TopicAuthorizationFailedError.errno:
            await check_is_not_hidden(admin, cluster, name)
            raise SliceqError(missing_acl(cluster, f"create the topic {name}"))
        if code == InvalidReplicationFactorError.errno:
            raise SliceqError(
                f"Kafka has too few brokers for {replicas} replicas of {name}; "
                "start the others, or set --replication-factor."
            )
        raise SliceqError(f"Kafka would not create the topic {name}: {message}")


async def _usual_replicas(admin: AIOKafkaAdminClient, cluster: Cluster) -> int:
    """The brokers that are alive may be only the first to start. Their settings tell how many there are meant to be."""
    brokers = (await admin.describe_cluster())["brokers"]
    if len(brokers) >= _USUAL_REPLICAS:
        return _USUAL_REPLICAS
    asking = ConfigResource(ConfigResourceType.BROKER, str(brokers[0]["node_id"]), {_GROUP_REPLICAS: None})
    (response,) = await admin.describe_configs([asking])
    meant = [int(value) for *_, entries in response.resources for _, value, *_ in entries if value]
    if not meant:
        _log.warning(
            "New topics get a replication factor of %d, since no more brokers are alive at %s and their settings "
            "cannot be read. --replication-factor sets it.",
            len(brokers),
            cluster.bootstrap,
        )
    return min(_USUAL_REPLICAS, max([len(brokers), *meant]))
