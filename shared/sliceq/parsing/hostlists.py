"""Slurm-style host lists: `gpu[01-04,07],login1`."""

import itertools
import math
import re
from collections.abc import Sequence

from sliceq.model import limits
from sliceq.model.errors import quoted
from sliceq.parsing.documents import Invalid
from sliceq.parsing.host_ranges import compact

_TERM = re.compile(r"(?:\[[^\[\]]*\]|[^\s,])++")
_BRACKETS = re.compile(r"\[([0-9]{1,18}(?:-[0-9]{1,18})?(?:,[0-9]{1,18}(?:-[0-9]{1,18})?)*)\]")
_HOST = re.compile(rf"[A-Za-z0-9_][A-Za-z0-9_.-]{{0,{limits.HOST_NAME_LENGTH - 1}}}")
_RULE = f"up to {limits.HOST_NAME_LENGTH} letters, digits and characters of _.-"
_HOSTS_SPELT_OUT = 256


def check_host(name: str) -> str:
    if not _HOST.fullmatch(name):
        cure = "a host has one name in all of its pools, with no `+`" if "+" in name else f"use {_RULE}"
        raise Invalid((), f"{quoted(name)} is not a host name; {cure}")
    return name


def _widest(brackets: re.Match[str]) -> str:
    return max(re.split("[,-]", brackets[1]), key=len)


def _terms(text: str) -> list[str]:
    terms = ["".join(term.split()) for term in _TERM.findall(text)]
    for term in terms:
        if not _HOST.fullmatch(_BRACKETS.sub(_widest, term)):
            raise Invalid((), f"{quoted(term)} is not a host ({_RULE}) or a range such as gpu[01-04,07]")
    return terms


def _size(term: str) -> int:
    def span(piece: str) -> int:
        first, _, last = piece.partition("-")
        return abs(int(last or first) - int(first)) + 1

    return math.prod(sum(map(span, ranges.split(","))) for ranges in _BRACKETS.findall(term))


def count(text: str) -> int:
    """Without expanding, so that a huge range is refused at once."""
    return sum(map(_size, _terms(text)))


def _numbers(ranges: str, term: str) -> list[str]:
    """As in Slurm, and unlike in ClusterShell, only a range's first number sets its width: `01-100` is one."""
    numbers: list[str] = []
    for piece in ranges.split(","):
        first, _, last = piece.partition("-")
        if int(last or first) < int(first):
            raise Invalid((), f"{quoted(term)} has a bad range, {piece}; put the lower number first")
        numbers += (str(number).zfill(len(first)) for number in range(int(first), int(last or first) + 1))
    return sorted(numbers, key=lambda number: (len(number), number))


def _expand_term(term: str) -> list[str]:
    if "[" not in term:
        return [term]
    parts = [_numbers(part, term) if index % 2 else [part] for index, part in enumerate(_BRACKETS.split(term))]
    hosts = ["".join(pieces) for pieces in itertools.product(*parts)]
    if len(set(hosts)) != len(hosts):
        raise Invalid((), f"a host is listed twice in {quoted(term)}; make its ranges not overlap")
    return hosts


def _check_count(text: str, hosts: int) -> None:
    if hosts > limits.HOSTS_PER_FLEET:
        raise Invalid((), f"{quoted(text)} is past the limit of {limits.HOSTS_PER_FLEET} hosts")


def expand(text: str) -> list[str]:
    _check_count(text, count(text))
    return [host for term in _terms(text) for host in _expand_term(term)]


def abridged(hosts: Sequence[str]) -> str:
    """An explanation has neither the time nor the room for all hosts of a large pool."""
    more = len(hosts) - _HOSTS_SPELT_OUT
    return compact(hosts[:_HOSTS_SPELT_OUT]) + (f" and {more:,} more" if more > 0 else "")
