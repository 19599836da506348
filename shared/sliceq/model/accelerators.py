"""Accelerator types: `FAMILY-N`, where the family names a pool. TPU families follow Google's arithmetic."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from sliceq.model.sizes import Chips

_TYPE = re.compile(r"(.+)-(0|[1-9][0-9]{0,8}|[0-9]{0,9}\.[0-9]{1,17})")
_TOPOLOGY = re.compile(r"[1-9][0-9]{0,2}(x[1-9][0-9]{0,2}){1,2}")

# In these TPU families N counts cores, two to a chip. In every other family it counts chips.
_COUNTS_CORES = frozenset({"v2", "v3", "v4", "v5p", "tpu7", "tpu7x"})

Topology = tuple[int, ...]
"""The sides of a slice, in chips."""

_WORKER_CHIPS = 4
_CUBE_SIDE = 4


class Generation(NamedTuple):
    """A TPU family that Google's API has a name for."""

    enum_name: str
    enum_number: int
    runtime: str
    small_shapes: tuple[Topology, ...]
    has_cubes: bool = False
    """Larger slices are built of 4x4x4 cubes."""
    lone_worker_chips: int = _WORKER_CHIPS
    """The largest slice that is a single worker."""

    def has_shape(self, shape: Topology) -> bool:
        of_cubes = self.has_cubes and len(shape) == 3 and not any(side % _CUBE_SIDE for side in shape)
        return of_cubes or sorted(shape) in map(sorted, self.small_shapes)

    def shapes_of(self, chips: int) -> list[Topology]:
        """The most compact first."""
        candidates = (*self.small_shapes, *_stacks_of_cubes(chips // _CUBE_SIDE**3 if self.has_cubes else 0))
        return sorted((shape for shape in candidates if math.prod(shape) == chips and self.has_shape(shape)), key=sum)

    def shapes_in_words(self) -> str:
        more = f", or three sides that are multiples of {_CUBE_SIDE}" if self.has_cubes else ""
        return ", ".join(map(topology_name, self.small_shapes)) + more


def _stacks_of_cubes(cubes: int) -> list[Topology]:
    return [
        (a * _CUBE_SIDE, b * _CUBE_SIDE, cubes // (a * b) * _CUBE_SIDE)
        for a in range(1, round(math.cbrt(cubes)) + 1)
        for b in range(a, math.isqrt(cubes // a) + 1)
        if cubes % (a * b) == 0
    ]


def parse_topology(text: str) -> Topology | None:
    return tuple(map(int, text.split("x"))) if _TOPOLOGY.fullmatch(text) else None


def topology_name(shape: Topology) -> str:
    return "x".join(map(str, shape))


_V2_SHAPES = ((2, 2), (4, 4), (8, 8), (8, 16), (16, 16))
_LITE_SHAPES = ((1, 1), (2, 2), (2, 4), (4, 4), (4, 8), (8, 8), (8, 16), (16, 16))
_BELOW_A_CUBE = ((2, 2, 1), (2, 2, 2), (2, 2, 4), (2, 4, 4))

GENERATIONS = {
    "v2": Generation("V2", 2, "tpu-ubuntu2204-base", _V2_SHAPES),
    "v3": Generation("V3", 4, "tpu-ubuntu2204-base", (*_V2_SHAPES, (4, 8), (16, 32), (32, 32))),
    "v4": Generation("V4", 7, "tpu-ubuntu2204-base", _BELOW_A_CUBE, has_cubes=True),
    "v5litepod": Generation("V5LITE_POD", 9, "v2-alpha-tpuv5-lite", _LITE_SHAPES, lone_worker_chips=8),
    "v5p": Generation("V5P", 10, "v2-alpha-tpuv5", _BELOW_A_CUBE, has_cubes=True),
    "v6e": Generation("V6E", 11, "v2-alpha-tpuv6e", _LITE_SHAPES, lone_worker_chips=8),
}


def is_tpu(family: str) -> bool:
    return family in GENERATIONS or family in _COUNTS_CORES


def counts_cores(family: str) -> bool:
    return family in _COUNTS_CORES


def _units_per_chip(family: str) -> int:
    return 2 if counts_cores(family) else 1


@lru_cache(maxsize=256)
def parse_type(text: str) -> tuple[str, Chips] | None:
    """The family and the number of chips, which may be none or a part of one."""
    match = _TYPE.fullmatch(text)
    if match is None:
        return None
    chips = float(match[2]) / _units_per_chip(match[1])
    if chips.is_integer():
        return match[1], int(chips)
    return None if counts_cores(match[1]) else (match[1], chips)


def type_name(family: str, chips: Chips) -> str:
    return f"{family}-{chips_text(chips * _units_per_chip(family))}"


def chips_text(chips: Chips) -> str:
    return str(int(chips)) if chips == int(chips) else str(round(chips, 4))


def node_types(family: str, node_chips: Iterable[Chips], times: str = "x") -> str:
    """A request's size for people, such as `2 x h100-16, h100-4`."""
    counts = Counter(type_name(family, chips) for chips in node_chips)
    return ", ".join(name if count == 1 else f"{count} {times} {name}" for name, count in counts.items())


def workers_on_host(family: str, node_chips: Chips, chips_on_host: int) -> int:
    """A host is one worker, except in a TPU slice of several workers, which has one for every four chips."""
    generation = GENERATIONS.get(family)
    if generation is None or node_chips <= generation.lone_worker_chips:
        return 1
    return -(-chips_on_host // _WORKER_CHIPS)
