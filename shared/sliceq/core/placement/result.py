"""What a search comes to. Only `NoRoom` proves that a shape does not fit."""

from dataclasses import dataclass

from sliceq.core.index.layout import Layout, chip_numbers
from sliceq.core.index.needs import Need, Pick, largest_first
from sliceq.model.resource import Allocation, Placement, Spec

Packing = list[list[Pick]]
"""The hosts of each node, largest node first."""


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


def needs_by_host(packing: Packing) -> dict[int, list[Need]]:
    needs: dict[int, list[Need]] = {}
    for node in packing:
        for pick in node:
            needs.setdefault(pick.host, []).append(pick.need)
    return needs


def placement_of(layout: Layout, spec: Spec, packing: Packing) -> Placement:
    """It lists the nodes as the request does."""
    picks = {node.id: own for node, own in zip(largest_first(spec.nodes), packing, strict=True)}
    return tuple(
        [
            Allocation(
                node.id,
                layout.names[pick.host],
                chip_numbers(pick.chips),
                pick.cores or None,
                pick.memory_mib or None,
                node.chips if pick.need.is_part else None,
            )
            for node in spec.nodes
            for pick in picks[node.id]
        ]
    )


def packing_of(spec: Spec, placement: Placement, picks: list[Pick]) -> Packing:
    """`picks` has one for each entry of the placement."""
    by_node: dict[str, list[Pick]] = {node.id: [] for node in largest_first(spec.nodes)}
    for part, pick in zip(placement, picks, strict=True):
        by_node[part.node].append(pick)
    return list(by_node.values())
