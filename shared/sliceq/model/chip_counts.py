"""How many of a pool's chips are held and free, as metrics, the console and the command line show it."""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from typing import NamedTuple

from sliceq.model.agents import DrainedChip, DrainedChips
from sliceq.model.fleet import Fleet
from sliceq.model.resource import Resource


class ChipCount(NamedTuple):
    total: int
    held: int
    unavailable: int
    """Unheld, and drained or on a host that is not UP."""

    @property
    def free(self) -> int:
        return self.total - self.held - self.unavailable


def drained_in(fleet: Fleet, pool_name: str, drained: Mapping[str, DrainedChips]) -> dict[str, tuple[DrainedChip, ...]]:
    """For each of the pool's hosts that has some."""
    pool = fleet.pools[pool_name]
    second = fleet.second_pool_hosts(pool)
    return {host: chips for host in pool.hosts if host in drained and (chips := drained[host].of(host in second))}


def held_in(pool_name: str, resources: Iterable[Resource]) -> defaultdict[str, set[int]]:
    held = defaultdict[str, set[int]](set)
    for resource in resources:
        for member in resource.placement if resource.spec.pool == pool_name else ():
            held[member.host].update(member.chips)
    return held


def count_chips(
    fleet: Fleet, resources: Iterable[Resource], not_up: Container[str], drained: Mapping[str, DrainedChips]
) -> dict[str, ChipCount]:
    """By pool."""
    placed, counts = [each for each in resources if each.placement], {}
    for name, pool in fleet.pools.items():
        held, own = held_in(name, placed), drained_in(fleet, name, drained)
        unavailable = sum(
            pool.chips_per_host - len(held[host])
            if host in not_up
            else sum(each.chip not in held[host] for each in own.get(host, ()))
            for host in pool.hosts
        )
        counts[name] = ChipCount(len(pool.hosts) * pool.chips_per_host, sum(map(len, held.values())), unavailable)
    return counts
