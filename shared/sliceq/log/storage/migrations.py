"""The one place for migrations: how a record's JSON changes from each format to the next, as it is read."""

from collections.abc import Callable
from functools import cache

import msgspec

from sliceq.log.storage import twins
from sliceq.model.formats import CURRENT
from sliceq.model.lifecycle import ALLOCATED, QUEUED
from sliceq.model.records import Kind

Json = dict[str, msgspec.Raw]
"""Values stay as they were written, so what a migration leaves alone, such as a `queuedResource`, keeps its bytes."""
Migration = Callable[[Json], Json]

# What is stored, apart from the records of each `Kind`.
ADMITTED = "admitted"
POSITION = "position"
TICK = "tick"


def _position_with_format(position: Json) -> Json:
    return {**position, "format": _written(1)}


_WAITING_KEYS = ("blocked", "notBefore", "hold", "claim", "nextOffer", "sharedMisses")
_ATTEMPT_KEYS = (
    *("placement", "driver", "order", "endsAt", "uncorrected", "deadline"),
    *("endedBy", "progress", "borrowing", "checkpoint"),
)


def _resource_in_parts(resource: Json) -> Json:
    """Until format 3, what a request has while it waits, and during an attempt, stood among its other fields."""
    waiting = {key: resource.pop(key) for key in _WAITING_KEYS if key in resource}
    attempt = {key: resource.pop(key) for key in _ATTEMPT_KEYS if key in resource}
    state = msgspec.json.decode(resource.get("state", b"null"), type=str)
    if state in QUEUED:
        resource["waiting"] = _written(waiting)
    elif state in ALLOCATED:
        resource["currentAttempt"] = _written(attempt)
    return resource


def _written(value: object) -> msgspec.Raw:
    return msgspec.Raw(msgspec.json.encode(value))


STEP_TO: dict[int, dict[str, Migration]] = {
    2: {POSITION: _position_with_format},
    3: {
        Kind.RESOURCE: lambda resource: _resource_in_parts(twins.with_plain_names(resource)),
        Kind.FLEET: twins.with_plain_names,
        Kind.ANSWER: twins.with_plain_names,
        ADMITTED: twins.admitted_with_plain_names,
    },
}
"""By format and kind. A kind that is left out has the same JSON as in the format before, or is new."""


@cache
def _migrations(kind: str, source: int) -> list[Migration]:
    steps = (STEP_TO[target] for target in range(source + 1, CURRENT + 1))
    return [step[kind] for step in steps if kind in step]


def migrate(kind: str, data: msgspec.Raw, source: int) -> msgspec.Raw:
    """Unless a step since that format changes this kind, the JSON is not even parsed."""
    if not (migrations := _migrations(kind, source)):
        return data
    document = msgspec.json.decode(data, type=Json)
    for migration in migrations:
        document = migration(document)
    return _written(document)
