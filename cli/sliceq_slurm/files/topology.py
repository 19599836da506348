"""Racks and blocks, from topology.conf."""

from typing import NamedTuple

from sliceq.model.errors import SliceqError, some
from sliceq_slurm.files.conf_lines import Line
from sliceq_slurm.files.omissions import Omissions, Rank


class Place(NamedTuple):
    rack: str
    block: str


def read_places(lines: list[Line], omissions: Omissions) -> dict[str, Place]:
    """By host. A leaf switch is a rack in the block of its top switch; a base block is both."""
    groups: dict[str, Line] = {}
    for line in lines:
        kind, first = next(iter(line.items()))
        if kind in ("switchname", "blockname"):
            if groups.setdefault(first.value, line) is not line:
                raise first.wrong(f"{first.value} is given twice; keep one")
        elif kind == "blocksizes":
            omissions.add(
                Rank.LOW, "BlockSizes; a node never spans two blocks, and a request of several nodes may span any"
            )
        else:
            raise SliceqError(f"{first.place}: a line here starts with SwitchName, BlockName or BlockSizes")
    if any("linkspeed" in line for line in lines):
        omissions.add(Rank.LOW, "LinkSpeed, which Slurm does not use either")
    tops = _tops(groups, omissions)
    places: dict[str, Place] = {}
    for name, line in groups.items():
        for host in line["nodes"].hosts() if "nodes" in line else []:
            kept = places.setdefault(host, Place(name, tops[name])).rack
            if kept != name:
                omissions.add(Rank.LOW, f"the link to {name}; a host is in one rack, here {kept}", host)
    return places


def _children(groups: dict[str, Line]) -> dict[str, list[str]]:
    children = {name: line["switches"].hosts() if "switches" in line else [] for name, line in groups.items()}
    for name, below in children.items():
        if "switchname" in groups[name] and not below and "nodes" not in groups[name]:
            raise groups[name]["switchname"].wrong("a switch needs Nodes or Switches")
        if unknown := [child for child in below if child not in groups]:
            raise groups[name]["switches"].wrong(f"no line defines {some(unknown)}")
    return children


def _tops(groups: dict[str, Line], omissions: Omissions) -> dict[str, str]:
    """For each leaf, the top switch above it that reaches most. Slurm runs no job across two of those."""
    children = _children(groups)
    reach: dict[str, set[str]] = {}
    for name, line in groups.items():
        reach[name] = _reach(name, children)
        next(iter(line.values())).count_facts(sum(len(children[each]) for each in reach[name]))
    for name, below in children.items():
        if any(name in reach[child] for child in below):
            raise groups[name]["switches"].wrong(f"{name} is below itself")
    lower = {child for below in children.values() for child in below}
    if middle := [name for name in groups if name in lower and children[name]]:
        omissions.add(Rank.LOW, f"the switches {some(middle)}; there are two levels, racks and blocks")
    tops: dict[str, str] = {}
    for top in sorted((name for name in groups if name not in lower), key=lambda name: -len(reach[name])):
        if len({tops.setdefault(name, top) for name in reach[top] if not children[name]}) > 1:
            omissions.add(Rank.LOW, f"some links of the switch {top}; a rack is in one block")
    return tops


def _reach(top: str, children: dict[str, list[str]]) -> set[str]:
    reached, edge = {top}, {top}
    while edge := {child for name in edge for child in children[name]} - reached:
        reached |= edge
    return reached
