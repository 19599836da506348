"""Job ids and lists of hosts."""

import itertools
import math
import re
from typing import NamedTuple

from sliceq.model import limits
from sliceq_slurm.errors import Failure

_ID = re.compile(r"([0-9]{1,18})(?:_(?:([0-9]{1,9})|\[([0-9,:-]+)(?:%[0-9]+)?\]|\*))?(?:\.(\w+))?")
_RANGE = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18})(?::([1-9][0-9]{0,8}))?)?")
_OUTSIDE_BRACKETS = re.compile(r"(?:\[[^][]*\]|[^\s,])+")


class JobId(NamedTuple):
    number: int
    indexes: tuple[range, ...] | None = None
    step: str | None = None

    def takes(self, index: int | None) -> bool:
        return self.indexes is None or any(index in each for each in self.indexes if index is not None)


def ranges_in(text: str) -> tuple[range, ...] | None:
    """Such as `1,3,10-20:2`."""
    matches = [_RANGE.fullmatch(part) for part in text.split(",")]
    ranges = tuple(range(int(each[1]), int(each[2] or each[1]) + 1, int(each[3] or 1)) for each in matches if each)
    return ranges if all(matches) and all(ranges) else None


def job_id(text: str) -> JobId:
    """Such as `12`, `12_3` or `12_[3-5]`."""
    match = _ID.fullmatch(text)
    indexes = match and (match[2] or match[3])
    if not match or (indexes and not ranges_in(indexes)):
        raise Failure(f"Invalid job id {text}")
    return JobId(int(match[1]), ranges_in(indexes) if indexes else None, match[4])


def job_ids(*texts: str) -> list[JobId]:
    return [job_id(each) for text in texts for each in _OUTSIDE_BRACKETS.findall(text)]


def _numbers(text: str, ranges: tuple[range, ...]) -> list[str]:
    widths = [len(part.partition("-")[0]) for part in text.split(",")]
    return [str(number).zfill(width) for each, width in zip(ranges, widths, strict=True) for number in each]


def hosts_in(text: str) -> list[str]:
    """Unlike a fleet file's, these lists keep their order, and may repeat a host."""
    hosts: list[str] = []
    for term in _OUTSIDE_BRACKETS.findall(text):
        pieces = re.split(r"\[([^][]*)\]", term)
        shortest = "0".join(pieces[::2])
        if len(shortest) > limits.HOST_NAME_LENGTH or re.search(r"[][]", shortest):
            raise Failure(f"Invalid hostlist: {term}")
        ranges = [ranges_in(piece) or () for piece in pieces[1::2]]
        if not 0 < math.prod(sum(map(len, each)) for each in ranges) <= limits.HOSTS_PER_FLEET - len(hosts):
            raise Failure(f"Invalid hostlist: {term}")
        parts = [_numbers(piece, ranges[place // 2]) if place % 2 else [piece] for place, piece in enumerate(pieces)]
        hosts += map("".join, itertools.product(*parts))
    return hosts
