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
    "A": "that of its array",
}

_PATTERN = re.compile(r"%([0-9]{0,2})(.?)", re.DOTALL)


def unknown_patterns(path: str) -> list[str]:
    return [f"%{width}{letter}" for width, letter in _PATTERN.findall(path) if letter not in (*PATTERNS, "%")]


def differs_by_task(path: str) -> bool:
    return any(letter in ("n", "i", "j") for _, letter in _PATTERN.findall(path))


def fill_in(path: str, values: Mapping[str, object]) -> str:
    """`values` has one for each letter of `PATTERNS`. A width, as in `%4i`, pads with zeros."""
    return _PATTERN.sub(lambda match: "%" if match[2] == "%" else str(values[match[2]]).zfill(int(match[1] or 0)), path)
