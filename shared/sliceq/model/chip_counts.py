"""How many of a pool's chips are held and free, as metrics, the console and the command line show it."""

from collections import Counter
from collections.abc import Container, Iterable, Mapping
from typing import NamedTuple

from sliceq.model.agents import DrainedChips
from sliceq.model.fleet import Pool
from sliceq.model.resource import Resource


class ChipCount(NamedTuple):
    total: int
    held: int
    unavailable: int
    """Unheld, and drained or on a host that is not UP."""

    @property
    def free(self) -> int:
        return self.total - self.held - self.unavailable


def held_by_host(resources: Iterable[Resource]) -> Counter[str]:
    held: Counter[str] = Counter()
    for resource in resources:
        for member in resource.placement:
            held[member.host] += len(member.chips)
    return held


def drained_and_unheld(drained: Mapping[str, DrainedChips], resources: Iterable[Resource]) -> dict[str, int]:
    idle = {host: {each.chip for each in record.chips} for host, record in drained.items()}
    for resource in resources if idle else ():
        for member in resource.placement:
            idle.get(member.host, set()).difference_update(member.chips)
    return {host: len(chips) for host, chips in idle.items()}


def count_chips(
    pool: Pool, held: Mapping[str, int], not_up: Container[str], drained: Mapping[str, int] | None = None
) -> ChipCount:
    """`drained` counts only those that are not held."""
    hosts, drained = pool.hosts, drained or {}
    return ChipCount(
        total=len(hosts) * pool.chips_per_host,
        held=sum(held.get(host, 0) for host in hosts),
        unavailable=sum(
            pool.chips_per_host - held.get(host, 0) if host in not_up else drained.get(host, 0) for host in hosts
        ),
    )
