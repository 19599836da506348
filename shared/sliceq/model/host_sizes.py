"""What each host gives to its pool: as the fleet says, or else as its agent reports."""

from collections.abc import Callable

from sliceq.model.agents import Agent
from sliceq.model.fleet import Fleet, Pool, Rack
from sliceq.model.sizes import HostSize


class HostSizes:
    def __init__(self, fleet: Fleet) -> None:
        self._accelerators: dict[str, tuple[Pool, Rack]] = {}
        self._cores: dict[str, tuple[Pool, Rack]] = {}
        for pool in fleet.pools.values():
            homes = self._cores if pool.is_cpu else self._accelerators
            for rack in pool.racks.values():
                homes |= dict.fromkeys(rack.hosts, (pool, rack))

    def of(self, host: str, pool: Pool, agent_on: Callable[[str], Agent | None]) -> HostSize:
        """A host that is in a `cpu` pool too gives that pool its cores there, and as large a part of its memory."""
        accelerators, in_cpu_pool = self._accelerators.get(host), self._cores.get(host)
        agent = agent_on(host)
        cores = _cores_in(accelerators) or (agent and agent.cores) or 0
        memory = _memory_in(accelerators) or _memory_in(in_cpu_pool) or (agent and agent.memory_mib) or 0
        given = in_cpu_pool[0].chips_per_host if in_cpu_pool else 0
        memory_given = memory
        if accelerators:
            memory_given = memory * given // cores if cores > given else memory // 2 if given else 0
        if pool.is_cpu:
            return HostSize(given, given, memory_given, chips_are_cores=True)
        kept = cores - given if cores > given else cores
        if kept and not (_cores_in(accelerators) or pool.is_kubernetes):  # pods cannot share cores
            kept = max(kept, pool.chips_per_host * pool.parts_per_chip)  # so that each can run, if need be on one core
        return HostSize(pool.chips_per_host, kept, memory - memory_given)


def _cores_in(home: tuple[Pool, Rack] | None) -> int | None:
    return (home[1].cores or home[0].cores_per_host) if home else None


def _memory_in(home: tuple[Pool, Rack] | None) -> int | None:
    return (home[1].memory_mib or home[0].memory_per_host_mib) if home else None
