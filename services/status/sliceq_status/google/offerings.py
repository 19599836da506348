"""What a fleet offers, in Google's terms: locations, accelerator types and runtime versions."""

from collections import Counter
from collections.abc import Iterator

from sliceq.model import limits
from sliceq.model.accelerators import GENERATIONS, topology_name, type_name
from sliceq.model.fleet import Fleet, Pool
from sliceq.model.names import Parent
from sliceq.parsing.request_ids import JsonObject

_OTHER_RUNTIME = "default"

Size = tuple[str, int]
"""A family, and a number of chips."""


def accelerator_configs(family: str, chips: int) -> list[JsonObject]:
    generation = GENERATIONS.get(family)
    if generation is None:
        return []
    return [{"type": generation.enum_name, "topology": topology_name(shape)} for shape in generation.shapes_of(chips)]


def sizes(fleet: Fleet) -> Iterator[Size]:
    """In order. Of a TPU family, only those that have one of Google's shapes."""
    for family, pool in sorted(fleet.pools.items()):
        for chips in node_sizes(pool):
            if family not in GENERATIONS or GENERATIONS[family].shapes_of(chips):
                yield family, chips


def node_sizes(pool: Pool) -> list[int]:
    """Every size that fits in the largest block."""
    blocks: Counter[str | None] = Counter()
    for rack in pool.racks.values():
        blocks[rack.block] += len(rack.hosts)
    hosts, step = min(max(blocks.values(), default=0), limits.HOSTS_PER_REQUEST), pool.chips_per_host
    return [*range(1, step), *range(step, hosts * step + 1, step)] if hosts else []


def accelerator_type(parent: Parent, size: Size) -> JsonObject:
    name, configs = type_name(*size), accelerator_configs(*size)
    return {
        "name": f"{parent}/acceleratorTypes/{name}",
        "type": name,
        **({"acceleratorConfigs": configs} if configs else {}),
    }


def runtimes(fleet: Fleet) -> list[str]:
    """Any version is accepted. These are the usual ones for the fleet's pools."""
    return sorted({GENERATIONS[pool].runtime if pool in GENERATIONS else _OTHER_RUNTIME for pool in fleet.pools})


def runtime_version(parent: Parent, version: str) -> JsonObject:
    return {"name": f"{parent}/runtimeVersions/{version}", "version": version}


def location(parent: Parent) -> JsonObject:
    return {"name": str(parent), "locationId": parent.location, "displayName": parent.location}
