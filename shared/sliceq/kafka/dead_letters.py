"""The format of the `dead-letters` topic: a refused record as it was, with headers that say where and why."""

from typing import NamedTuple

from aiokafka import ConsumerRecord

from sliceq.kafka.cluster import Topic
from sliceq.kafka.transactions import Outgoing
from sliceq.model import limits
from sliceq.model.times import Millis
from sliceq.parsing.documents import Invalid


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
    if value and len(value) > most:
        headers["truncated"] = str(len(value))
    encoded = [(f"sliceq-{name}", text.encode()) for name, text in headers.items()]
    return Outgoing(Topic.DEAD_LETTERS, 0, key and key[: min(most, record_bytes // 4)], value and value[:most], encoded)


def read_dead_letter(record: ConsumerRecord) -> DeadLetter:
    headers = {name.removeprefix("sliceq-"): (value or b"").decode(errors="replace") for name, value in record.headers}
    origin = "/".join(headers.get(part, "") for part in ("topic", "partition", "offset"))
    topic, cause = headers.get("topic", ""), headers.get("cause", "")
    return DeadLetter(record.offset, record.timestamp, topic, origin, cause, record.value, "truncated" in headers)
