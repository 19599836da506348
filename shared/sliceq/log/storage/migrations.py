"""The one place for migrations: how a record's JSON changes from each format to the next, as it is read."""

from collections.abc import Callable
from functools import cache
from typing import Any

import msgspec

from sliceq.model.formats import CURRENT

Json = dict[str, Any]
Migration = Callable[[Json], Json]

# What is stored, apart from the records of each `Kind`.
ADMITTED = "admitted"
POSITION = "position"
TICK = "tick"


def _position_with_format(position: Json) -> Json:
    return {**position, "format": 1}


STEP_TO: dict[int, dict[str, Migration]] = {2: {POSITION: _position_with_format}, 3: {}}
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
    return msgspec.Raw(msgspec.json.encode(document))
