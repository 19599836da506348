"""Where on a fleet a job may go, for workloads that do not say all of it themselves."""

from collections.abc import Iterator
from typing import NamedTuple

from sliceq.core.lifecycle.checks import refusal
from sliceq.core.lifecycle.spelling import as_the_fleet_spells_it
from sliceq.model.errors import Error
from sliceq.model.fleet import Fleet, Pool
from sliceq.model.host_sizes import HostSizes
from sliceq.model.resource import Spec
from sliceq.model.sizes import HostSize


class Target(NamedTuple):
    """The hosts that a pool has in one queue, or all of its hosts where the fleet has no queues."""

    location: str
    fleet: Fleet
    name: str
    """Of the pool."""
    queue: str | None
    hosts: int
    sizes: frozenset[HostSize]
    """As the fleet file gives them."""

    @property
    def pool(self) -> Pool:
        return self.fleet.pools[self.name]

    @property
    def title(self) -> str:
        return f"pool {self.name}" if self.queue is None else f"pool {self.name} in queue {self.queue}"

    @property
    def is_default(self) -> bool:
        """A request that names no queue may get it."""
        return self.queue is None or self.fleet.queues[self.queue].default

    @property
    def counts_cores(self) -> bool:
        return any(size.cores for size in self.sizes)

    @property
    def counts_memory(self) -> bool:
        return any(size.memory_mib for size in self.sizes)

    def has_a_host_with(self, cores: int, memory_mib: int) -> bool:
        return any(not 0 < size.cores < cores and not 0 < size.memory_mib < memory_mib for size in self.sizes)


def targets_in(fleets: dict[str, Fleet]) -> Iterator[Target]:
    """In the order of the fleet file: by location, then pool, then queue."""
    for location, fleet in fleets.items():
        host_sizes = HostSizes(fleet)
        hosts_of: dict[str | None, tuple[str, ...] | None] = {name: each.hosts for name, each in fleet.queues.items()}
        for name, pool in fleet.pools.items():
            size_of = {host: host_sizes.of(host, pool, lambda _: None) for host in pool.hosts}
            for queue, hosts in (hosts_of or {None: None}).items():
                sizes = [size_of[host] for host in hosts or size_of if host in size_of]
                if sizes or queue is None:
                    yield Target(location, fleet, name, queue, len(sizes), frozenset(sizes))


def refusal_in_its_queue(fleet: Fleet, project: str, spec: Spec) -> Error | None:
    """As a create would be refused, so with the default queue and qos where it names none."""
    return refusal(fleet, project, as_the_fleet_spells_it(fleet, spec))
