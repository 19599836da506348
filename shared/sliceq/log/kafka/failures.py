"""Puts Kafka's failures into words: a missing ACL, and whatever ends a command that talks to it."""

import asyncio
import logging
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from aiokafka.errors import (
    ClusterAuthorizationFailedError,
    GroupAuthorizationFailedError,
    KafkaError,
    MessageSizeTooLargeError,
    TopicAuthorizationFailedError,
    TransactionalIdAuthorizationFailed,
)

from sliceq.log.kafka.cluster import Cluster
from sliceq.model.errors import SliceqError, TimedOut

T = TypeVar("T")

# A command says in one sentence what went wrong. With no handler at all, Python would print aiokafka's lines too.
logging.getLogger("aiokafka").addHandler(logging.NullHandler())

_RESOURCES = {
    TopicAuthorizationFailedError: "topic",
    GroupAuthorizationFailedError: "group",
    TransactionalIdAuthorizationFailed: "transactional id",
}


def missing_acl(cluster: Cluster, what: str) -> str:
    who = cluster.security.who
    return f"Kafka at {cluster.bootstrap} has no ACL that lets {who} {what}; docs/kafka-security.md lists those needed."


def denial(cluster: Cluster, error: BaseException) -> str | None:
    """The sentence for `error`, if a missing ACL is behind it."""
    for cause in causes(error):
        if isinstance(cause, ClusterAuthorizationFailedError):  # the answer to a producer that asks for an id
            return missing_acl(cluster, "write to any topic")
        if kind := _RESOURCES.get(type(cause)):
            names = cause.args[0] if cause.args else ""
            name = ", ".join(sorted(names)) if isinstance(names, set) else names
            return missing_acl(cluster, f"use the {kind} {name}" if name else f"use a {kind} that it needs")
    return None


@contextmanager
def naming_denials(cluster: Cluster) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not isinstance(error, SliceqError) and (sentence := denial(cluster, error)):
            raise SliceqError(sentence) from None
        raise


def causes(error: BaseException) -> Iterator[BaseException]:
    """The error, and those that it wraps."""
    yield error
    for inner in error.exceptions if isinstance(error, BaseExceptionGroup) else filter(None, [error.__cause__]):
        yield from causes(inner)


def run_once(cluster: Cluster, work: Coroutine[Any, Any, T]) -> T:
    """For commands, which talk to Kafka once and end."""
    try:
        with naming_denials(cluster):
            return asyncio.run(work)
    except TimedOut:
        raise
    except TimeoutError:
        raise SliceqError(f"Kafka at {cluster.bootstrap} stopped answering; try again.") from None
    except MessageSizeTooLargeError:
        raise SliceqError(
            f"A record is too large for its topic at {cluster.bootstrap}; raise max.message.bytes."
        ) from None
    except KafkaError as error:
        raise SliceqError(f"Kafka at {cluster.bootstrap} failed ({error}); try again.") from None
