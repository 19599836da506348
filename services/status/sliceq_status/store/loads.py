"""The cores and memory of a pool's hosts, and how much of them is held, as the scheduler counts it."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from sliceq.core.index.layout import chip_bits, largest_of
from sliceq.core.index.needs import need_of
from sliceq.core.index.room import Room
from sliceq.explain.terms import Terms
from sliceq.model.agents import Agent
from sliceq.model.resource import Allocation, Resource


class Load(NamedTuple):
    """Each is what is held and what there is, or None where it is not counted. A `cpu` pool's cores are its chips."""

    cores: tuple[int, int] | None
    memory_mib: tuple[int, int] | None


class PoolLoad:
    def __init__(
        self,
        terms: Terms,
        name: str,
        placed: Iterable[Resource],
        agent_on: Callable[[str], Agent | None],
        only: str | None = None,
    ) -> None:
        """With `only`, of that host alone."""
        pool = terms.pools[name]
        self.sizes = {host: terms.host_sizes.of(host, pool, agent_on) for host in pool.hosts if only in (None, host)}
        self.largest = largest_of(pool.chips_per_host, set(self.sizes.values()))
        self.is_counted = bool(self.largest.cores or self.largest.memory_mib)
        self.cores, self.memory_mib = Counter[str](), Counter[str]()
        """Those that are held, by host."""
        for resource in placed if self.is_counted else ():
            for member, cores, memory in self.held_by(resource) if resource.spec.pool == name else ():
                self.cores[member.host] += cores
                self.memory_mib[member.host] += memory

    def held_by(self, resource: Resource) -> Iterator[tuple[Allocation, int, int]]:
        """Each entry of its placement, with its cores and its memory."""
        spec = resource.spec
        nodes = {node.id: node for node in spec.nodes}
        for member in resource.placement:
            if (size := self.sizes.get(member.host)) is None:
                continue
            if bool(member.cores) == bool(size.cores) and bool(member.memory_mib) == bool(size.memory_mib):
                yield member, member.cores or 0, member.memory_mib or 0
            else:
                need = need_of(nodes[member.node], spec.policy, resource.project)
                yield member, *need.held_in(member, size)

    def in_all(self) -> Load:
        cores = sum(size.cores for size in self.sizes.values() if not size.chips_are_cores)
        memory = sum(size.memory_mib for size in self.sizes.values())
        return Load(
            (self.cores.total(), cores) if cores else None, (self.memory_mib.total(), memory) if memory else None
        )

    def on(self, host: str) -> Load:
        size = self.sizes[host]
        return Load(
            (self.cores[host], size.cores) if size.cores and not size.chips_are_cores else None,
            (self.memory_mib[host], size.memory_mib) if size.memory_mib else None,
        )

    def short_chips(self, host: str, taken: Iterable[int]) -> int:
        """How many of the host's other chips lack their share of its cores or memory."""
        if not self.is_counted:
            return 0
        room = Room(0, self.sizes[host], mixes_projects=False)
        room.allocated, room.cores, room.memory_mib = chip_bits(tuple(taken)), self.cores[host], self.memory_mib[host]
        return max(room.stranded())
