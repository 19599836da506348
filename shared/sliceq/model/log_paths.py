"""The `%` patterns in a job's `output` and `error`."""

import re
from collections.abc import Mapping

PATTERNS = {
    "n": "the request's id",
    "a": "the attempt",
    "i": "the index in its array",
    "r": "the host's rank",
    "h": "the host",
    "j": "the number in its uid",
}

_PATTERN = re.compile(r"%(.?)", re.DOTALL)


def unknown_patterns(path: str) -> list[str]:
    return [f"%{letter}" for letter in _PATTERN.findall(path) if letter not in (*PATTERNS, "%")]


def fill_in(path: str, values: Mapping[str, object]) -> str:
    """`values` has one for each letter of `PATTERNS`."""
    return _PATTERN.sub(lambda match: "%" if match[1] == "%" else str(values[match[1]]), path)
