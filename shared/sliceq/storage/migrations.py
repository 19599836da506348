"""The one place for migrations: a step for each format after the first.

A step works on a record's JSON. Records go up as they are read, and down as they are written at a lower level.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import msgspec

Json = dict[str, Any]
Migration = Callable[[Json], Json]

# What is stored, apart from the records of each `Kind`.
ADMITTED = "admitted"
POSITION = "position"
TICK = "tick"


class FormatStep(NamedTuple):
    """By kind. One that is left out has the same JSON in both formats, or is new."""

    up: dict[str, Migration]
    down: dict[str, Migration]


def _position_with_format(position: Json) -> Json:
    return {**position, "format": 1}


def _position_without_format(position: Json) -> Json:
    return {key: value for key, value in position.items() if key != "format"}


STEP_TO = {
    2: FormatStep(up={POSITION: _position_with_format}, down={POSITION: _position_without_format}),
}


@cache
def _migrations(kind: str, source: int, target: int) -> list[Migration]:
    ups = [STEP_TO[level].up for level in range(source + 1, target + 1)]
    downs = [STEP_TO[level].down for level in range(source, target, -1)]
    return [by_kind[kind] for by_kind in ups + downs if kind in by_kind]


def migrate(kind: str, data: msgspec.Raw, source: int, target: int) -> msgspec.Raw:
    """Unless a step between the two formats changes this kind, the JSON is not even parsed."""
    if not (migrations := _migrations(kind, source, target)):
        return data
    document = msgspec.json.decode(data, type=Json)
    for migration in migrations:
        document = migration(document)
    return msgspec.Raw(msgspec.json.encode(document))
