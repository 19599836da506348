"""The format of the `dead-letters` topic: a refused record as it was, with headers that say where and why."""

import re
from contextlib import suppress
from typing import NamedTuple

import msgspec
from aiokafka import ConsumerRecord

from sliceq.log.kafka.cluster import Topic
from sliceq.log.kafka.transactions import Outgoing
from sliceq.model import limits
from sliceq.model.jobs import SECRET_KEYS
from sliceq.model.times import Millis
from sliceq.parsing.documents import Invalid
from sliceq.parsing.jobs import JobDocument

_JOB_OR_ENV = re.compile(rb"""["'](?:jobs?|env)\\?["']\s*:\s*[{[]""", re.IGNORECASE)
_NO_SECRETS = {
    key for name, field in JobDocument.model_fields.items() for key in (name, field.alias) if name not in SECRET_KEYS
}


class DeadLetter(NamedTuple):
    offset: int
    time: Millis
    topic: str
    origin: str
    """TOPIC/PARTITION/OFFSET of the refused record."""
    cause: str
    value: bytes | None
    truncated: bool


def dead_letter(
    origin: tuple[str, int, int],
    key: bytes | None,
    value: bytes | None,
    cause: Invalid,
    record_bytes: int = limits.STORED_RECORD_BYTES,
) -> Outgoing:
    headers = dict(zip(("topic", "partition", "offset"), map(str, origin), strict=True))
    headers |= {"cause": cause.message, "flaw": cause.flaw}
    most = limits.DEAD_LETTER_BYTES
    kept = value and value[: min(most, _where_secrets_may_begin(value))]
    if value and kept != value:
        headers["truncated"] = str(len(value))
    encoded = [(f"sliceq-{name}", text.encode()) for name, text in headers.items()]
    return Outgoing(Topic.DEAD_LETTERS, 0, key and key[: min(most, record_bytes // 4)], kept, encoded)


def _where_secrets_may_begin(value: bytes) -> int:
    """It may be no JSON at all, and a job's `env` may be misspelt. A job that is sealed, or has neither, is kept."""
    if not (match := _JOB_OR_ENV.search(value)):
        return len(value)
    with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError, KeyError, TypeError):
        body = msgspec.json.decode(value)["create"]
        job = body["queuedResource" if "queuedResource" in body else "queued_resource"]["job"]
        if isinstance(job, dict) and job.keys() <= _NO_SECRETS and len(_JOB_OR_ENV.findall(value)) == 1:
            return len(value)
    return match.start()


def read_dead_letter(record: ConsumerRecord) -> DeadLetter:
    headers = {name.removeprefix("sliceq-"): (value or b"").decode(errors="replace") for name, value in record.headers}
    origin = "/".join(headers.get(part, "") for part in ("topic", "partition", "offset"))
    topic, cause = headers.get("topic", ""), headers.get("cause", "")
    return DeadLetter(record.offset, record.timestamp, topic, origin, cause, record.value, "truncated" in headers)
