"""Slurm's spelling of a length of time."""

import re

_WITH_DAYS = re.compile(r"([0-9]{1,9})-([0-9]{1,9})(?::([0-9]{1,9}))?(?::([0-9]{1,9}))?")
_WITHOUT = re.compile(r"(?:([0-9]{1,9}):(?=.*:))?([0-9]{1,9})(?::([0-9]{1,9}))?")


def slurm_seconds(text: str) -> int | None:
    """`M`, `M:S`, `H:M:S`, `D-H`, `D-H:M` or `D-H:M:S`. None if it is none of them."""
    match = _WITH_DAYS.fullmatch(text) or _WITHOUT.fullmatch(text)
    if match is None:
        return None
    return sum(int(part) * unit for part, unit in zip(match.groups("0")[::-1], (1, 60, 3600, 86400), strict=False))
