"""How large a host is, and how much of its cores and memory some work gets. Nothing else works those out."""

import math
import re
from typing import NamedTuple

from sliceq.model.errors import Code, Refused, quoted
from sliceq.model.value import Value

Chips = int | float
"""A number of chips. It is whole, except for a part of one chip."""

ALL = -1
"""In place of a number of cores or of memory: all that the host has."""
NONE = 0
"""The cores of a pod that requests none. An explanation names it too, to see whether a request would fit without."""

_STEPS_IN_A_CHIP = 2**20
_MIB_IN = {"K": 1 / 1024, "M": 1, "G": 1024, "T": 1024**2, "P": 1024**3}
_MEMORY = re.compile(r"([0-9]{1,15}(?:\.[0-9]{1,9})?|\.[0-9]{1,9})\s*(?:([KMGTP])(?:i?B?))?", re.IGNORECASE)
_MOST_MIB = 1024**3


class Resources(Value, frozen=True):
    """What a node names for each of its hosts, beside chips."""

    cores: int | None = None
    memory_mib: int | None = None


class Defaults(Value, frozen=True):
    """What a queue gives to a request that names no cores or no memory. At most one of those for memory is set."""

    cores_per_chip: int | None = None
    memory_per_core_mib: int | None = None
    memory_per_chip_mib: int | None = None
    memory_per_host_mib: int | None = None


UNNAMED = Resources()
NO_DEFAULTS = Defaults()


class HostSize(NamedTuple):
    """What a host gives to one pool. Cores or memory of 0 are not counted."""

    chips: int
    cores: int = 0
    memory_mib: int = 0
    chips_are_cores: bool = False


class ShareSize(NamedTuple):
    """What some work has of one host. Cores or memory of 0 are not counted."""

    chips: Chips
    cores: int
    memory_mib: int


def cores_and_memory(
    host: HostSize, chips: Chips, named: Resources, defaults: Defaults, most_cores: int | None = None
) -> tuple[int, int]:
    """What work with these chips gets on this host, or 0 of what is not counted there.

    What it names may be more than the host has. What it leaves open never is, nor more than `most_cores`.
    """
    cores = _cores(host, chips, named.cores, defaults, min(host.cores, most_cores or host.cores)) if host.cores else 0
    return cores, _memory(host, chips, cores, named.memory_mib, defaults) if host.memory_mib else 0


def _cores(host: HostSize, chips: Chips, named: int | None, defaults: Defaults, most: int) -> int:
    if host.chips_are_cores:
        return int(chips)
    if named is not None:
        return most if named == ALL else named
    usual = chips * defaults.cores_per_chip if defaults.cores_per_chip else chips * host.cores / host.chips
    return min(most, max(1, math.floor(usual)))


def _memory(host: HostSize, chips: Chips, cores: int, named: int | None, defaults: Defaults) -> int:
    if named is not None:
        return host.memory_mib if named == ALL else named
    usual: float
    if defaults.memory_per_host_mib:
        usual = host.memory_mib if defaults.memory_per_host_mib == ALL else defaults.memory_per_host_mib
    elif defaults.memory_per_core_mib and cores:
        usual = cores * defaults.memory_per_core_mib
    elif defaults.memory_per_chip_mib and chips and not host.chips_are_cores:
        usual = chips * defaults.memory_per_chip_mib
    elif chips:
        usual = chips * host.memory_mib / host.chips
    else:
        usual = cores * host.memory_mib / (host.cores or 1)
    return min(host.memory_mib, max(1, math.floor(usual)))


def largest_part(host: HostSize, chips: Chips, cores: int, memory_mib: int) -> Chips:
    """Its largest part of the host, in chips: one chip with all of the memory counts as all of the chips."""
    by_cores = host.chips * cores / host.cores if host.cores else 0
    by_memory = host.chips * memory_mib / host.memory_mib if host.memory_mib else 0
    return summable(max(chips, min(host.chips, max(by_cores, by_memory))))


def summable(chips: Chips) -> Chips:
    """Rounded down to a binary fraction, so that adding and taking away again leaves nothing over."""
    return int(chips) if chips == int(chips) else math.floor(chips * _STEPS_IN_A_CHIP) / _STEPS_IN_A_CHIP


def parse_memory(text: str) -> int:
    """In MiB, rounded up. `G`, `GB`, `Gi` and `GiB` all count in powers of 1,024."""
    if text.strip().lower() == "all":
        return ALL
    if (match := _MEMORY.fullmatch(text.strip())) is None:
        raise Refused(Code.INVALID_ARGUMENT, f"{quoted(text)} is not a size; write one such as 300G, 512M or 1.5T")
    if match[2] is None:
        raise Refused(Code.INVALID_ARGUMENT, f"{quoted(text)} has no unit; write {match[1]}G, or {match[1]}M")
    mib = math.ceil(float(match[1]) * _MIB_IN[match[2].upper()])
    if not 0 < mib <= _MOST_MIB:
        raise Refused(Code.INVALID_ARGUMENT, f"{quoted(text)} is out of range; use from 1M to 1P")
    return mib


def memory_text(mib: int) -> str:
    """It reads back as the same size."""
    if mib == ALL:
        return "all"
    return f"{mib // 1024}G" if mib % 1024 == 0 else f"{mib}M"


def memory_in_words(mib: int) -> str:
    """For people, and so rounded."""
    return f"{mib:,} MiB" if mib < 1024 else f"{mib / 1024:,.1f}".removesuffix(".0") + " GiB"
