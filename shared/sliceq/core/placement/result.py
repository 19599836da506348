"""What a search comes to. Only `NoRoom` proves that a shape does not fit."""

from collections.abc import Sequence
from dataclasses import dataclass

from sliceq.core.index.capacity import HostChips
from sliceq.core.index.layout import Layout, chip_bits, chip_numbers
from sliceq.model.resource import Allocation, Node, Placement, Spec

Packing = list[list[HostChips]]
"""The chips of each node, largest node first."""


@dataclass(slots=True)
class Found:
    packing: Packing
    wasted_steps: int = 0


@dataclass(slots=True)
class NoRoom:
    wasted_steps: int = 0
    packing: None = None


@dataclass(slots=True)
class GaveUp:
    wasted_steps: int = 0
    packing: None = None


Result = Found | NoRoom | GaveUp


def chips_needed(packing: Packing) -> dict[int, int]:
    """How many on each host."""
    needs: dict[int, int] = {}
    for node in packing:
        for host, chips in node:
            needs[host] = needs.get(host, 0) + chips.bit_count()
    return needs


def placement_of(layout: Layout, spec: Spec, packing: Packing) -> Placement:
    """It lists the nodes as the request does."""
    nodes, names = spec.nodes, layout.names
    picks = dict(zip(_largest_first(spec), packing, strict=True))
    return tuple(
        [Allocation(node.id, names[host], chip_numbers(chips)) for node in nodes for host, chips in picks[node]]
    )


def packing_of(layout: Layout, spec: Spec, placement: Placement) -> Packing:
    picks: dict[str, list[HostChips]] = {node.id: [] for node in _largest_first(spec)}
    for part in placement:
        picks[part.node].append((layout.numbers[part.host], chip_bits(part.chips)))
    return list(picks.values())


def _largest_first(spec: Spec) -> Sequence[Node]:
    return spec.nodes if len(spec.nodes) == 1 else sorted(spec.nodes, key=lambda node: -node.chips)
