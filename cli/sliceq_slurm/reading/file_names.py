"""Slurm's `%` patterns, which are not sliceq's."""

import re
from collections.abc import Mapping

NO_INDEX = 4294967294
"""What `%a` is outside an array."""

_PATTERN = re.compile(r"%([0-9]*)(.?)", re.DOTALL)
_WIDEST = 10
_SLICEQS = {"j": "j", "J": "j", "A": "A", "a": "i", "N": "h"}


def fill_in(pattern: str, values: Mapping[str, str | int]) -> str:
    """Only numbers are padded. An unknown pattern stays as it is, and a backslash turns all of them off."""
    if "\\" in pattern:
        return pattern.replace("\\", "")

    def value_of(match: re.Match[str]) -> str:
        value = {**values, "%": "%"}.get(match[2], match[0])
        return str(value).zfill(_width(match)) if isinstance(value, int) else value

    return _PATTERN.sub(value_of, pattern)


def _width(match: re.Match[str]) -> int:
    return min(int(match[1][:9] or 0), _WIDEST)


def for_a_batch_job(pattern: str, name: str, user: str, is_array: bool) -> str:
    """With what is known now filled in, and the rest in sliceq's patterns."""
    if "\\" in pattern:
        return fill_in(pattern, {}).replace("%", "%%")
    known: dict[str, str | int] = {"x": name, "u": user, "n": 0, "t": 0, "s": "batch"}
    known |= {} if is_array else {"a": NO_INDEX}

    def translated(match: re.Match[str]) -> str:
        if match[2] in _SLICEQS and match[2] not in known:
            return f"%{(match[2] != 'N' and _width(match)) or ''}{_SLICEQS[match[2]]}"
        return fill_in(match[0], known).replace("%", "%%")

    return _PATTERN.sub(translated, pattern)
