"""How to reach Kafka. Every client is built here."""

import zlib
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from aiokafka import AIOKafkaConsumer
from aiokafka.admin import AIOKafkaAdminClient

from sliceq.log.kafka.aiokafka_internals import (
    Producer,
    begin_transactions_promptly,
    return_to_bootstrap_addresses,
    tolerate_empty_control_batches,
)
from sliceq.log.kafka.security import Security
from sliceq.model import limits

DEADLINE_SECONDS = 30
"""For each step of a fence, restore or transaction: with brokers down, aiokafka would block in silence."""
_TRANSACTION_SECONDS = 300
"""One instant can end every request of a location. If that could not be committed, it would fail at each restart."""

ADMISSION, PROVISIONER = "admission", "provisioner"
"""The services that share their work through a consumer group of that name."""


class Topic(StrEnum):
    REQUESTS = "requests"
    ADMIN = "admin"
    ADMITTED = "admitted"
    EVENTS = "events"
    STATE = "state"
    DEAD_LETTERS = "dead-letters"


@dataclass(frozen=True)
class NewTopics:
    """What an operator has set for topics that do not exist yet. None leaves it to what the cluster allows."""

    replicas: int | None = None
    min_in_sync: int | None = None
    record_bytes: int | None = None


@dataclass(frozen=True)
class Cluster:
    bootstrap: str
    prefix: str = "sliceq"
    new_partitions: int = 4
    """For topics that do not exist yet."""
    connect_seconds: float = 10
    """How long to wait for a broker at the start."""
    security: Security = field(default_factory=Security)
    new_topics: NewTopics = field(default_factory=NewTopics)

    def name(self, suffix: str) -> str:
        """The name of one of this system's topics, groups or transactional ids."""
        return f"{self.prefix.removesuffix('.')}.{suffix}"

    def _connection(self) -> dict[str, Any]:
        return {
            "bootstrap_servers": self.bootstrap.split(","),
            "client_id": "sliceq",
            "request_timeout_ms": 10_000,
            "retry_backoff_ms": 10,
            **self.security.client_settings(),
        }

    def admin(self) -> AIOKafkaAdminClient:
        return AIOKafkaAdminClient(**self._connection())

    def consumer(self, **settings: Any) -> AIOKafkaConsumer:
        defaults = {
            "isolation_level": "read_committed",
            "enable_auto_commit": False,
            "auto_offset_reset": "earliest",
            "fetch_max_wait_ms": 5000,  # the broker answers as soon as there is a record
        }
        return AIOKafkaConsumer(**{**self._connection(), **defaults, **settings})

    def producer(self, transactional_id: str | None = None) -> Producer:
        return Producer(
            **self._connection(),
            enable_idempotence=True,
            transactional_id=transactional_id,
            transaction_timeout_ms=_TRANSACTION_SECONDS * 1000,
            max_batch_size=512 * limits.KIB,
            max_request_size=limits.STORED_RECORD_BYTES,
        )


def partition_of(location: str, partitions: int) -> int:
    """Part of the stored format: a location's records stay on this partition for ever."""
    return zlib.crc32(location.encode()) % partitions


begin_transactions_promptly()
return_to_bootstrap_addresses()
tolerate_empty_control_batches()
