"""Names and entries, as a fleet file has them."""

import re
from collections import Counter
from typing import Any

from sliceq.model import limits
from sliceq.model.names import is_id

Settings = dict[str, Any]
"""One entry of the fleet file, such as a pool or a queue."""


def without_unset(**settings: Any) -> Settings:
    return {key: value for key, value in settings.items() if value is not None}


def least(*values: int | None) -> int | None:
    """Of those limits that are set."""
    return min((value for value in values if value is not None), default=None)


class Ids:
    """Gives out valid names, each once."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._tries: Counter[str] = Counter()

    def free(self, wanted: str) -> str:
        name = stem = re.sub(r"[^A-Za-z0-9_.+-]", "_", wanted)[: limits.ID_LENGTH - 8]
        while name in self._taken or not is_id(name):
            self._tries[stem] += 1
            name = f"{stem}.{self._tries[stem] + 1}"
        self._taken.add(name)
        return name
