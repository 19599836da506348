"""Hosts, written as a Slurm-style list."""

import re
from collections import defaultdict
from collections.abc import Iterable

from sliceq.model.slurm import ranges

# A longer run of digits could not be read back from brackets.
_NUMBER = re.compile(r"(?<![0-9])([0-9]{1,18})(?![0-9])")

_Numbers = tuple[str, ...]


def compact(hosts: Iterable[str]) -> str:
    """Sorted, and each once. ClusterShell's way takes quadratic time on names with several numbers."""
    alike: dict[tuple[str, ...], list[_Numbers]] = defaultdict(list)
    for parts in map(_NUMBER.split, set(hosts)):
        alike[tuple(parts[::2])].append(tuple(parts[1::2]))
    return ",".join(
        "".join(word + number for word, number in zip(words, (*numbers, ""), strict=True))
        for words in sorted(alike)
        for numbers in _folded(alike[words])
    )


def _folded(names: list[_Numbers]) -> list[_Numbers]:
    """From the last number to the first, joins the names that differ in that one alone."""
    names = sorted(names, key=lambda numbers: [(len(number), number) for number in numbers])
    for place in reversed(range(len(names[0]))):
        runs: dict[tuple[_Numbers, _Numbers], list[str]] = defaultdict(list)
        for numbers in names:
            runs[numbers[:place], numbers[place + 1 :]].append(numbers[place])
        names = [
            (*before, f"[{ranges(run)}]" if len(run) > 1 else run[0], *after) for (before, after), run in runs.items()
        ]
    return names
