"""Accelerator types: `FAMILY-N`, where the family names a pool."""

import re

_TYPE = re.compile(r"(.+)-([1-9][0-9]{0,8})")

# In these TPU families N counts cores, two to a chip. In every other family it counts chips.
_COUNTS_CORES = frozenset({"v2", "v3", "v4", "v5p", "tpu7", "tpu7x"})


def _units_per_chip(family: str) -> int:
    return 2 if family in _COUNTS_CORES else 1


def parse_type(text: str) -> tuple[str, int] | None:
    """The family and the number of chips."""
    match = _TYPE.fullmatch(text)
    if match is None:
        return None
    chips, half_chip = divmod(int(match[2]), _units_per_chip(match[1]))
    return None if half_chip else (match[1], chips)


def type_name(family: str, chips: int) -> str:
    return f"{family}-{chips * _units_per_chip(family)}"
