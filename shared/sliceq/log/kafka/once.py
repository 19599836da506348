"""For commands, which talk to Kafka once and end."""

import asyncio
import logging
from collections.abc import Coroutine
from typing import Any, TypeVar

from aiokafka.errors import KafkaError, MessageSizeTooLargeError

from sliceq.log.kafka.cluster import Cluster
from sliceq.log.kafka.denials import naming_denials
from sliceq.model.errors import SliceqError, TimedOut

T = TypeVar("T")

# A command says in one sentence what went wrong. With no handler at all, Python would print aiokafka's lines too.
logging.getLogger("aiokafka").addHandler(logging.NullHandler())


def run_once(cluster: Cluster, work: Coroutine[Any, Any, T]) -> T:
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
