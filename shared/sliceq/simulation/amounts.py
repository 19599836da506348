"""How much a location has of each resource, and how much of that an attempt holds."""

from collections.abc import Iterable
from operator import add, sub
from typing import NamedTuple

from sliceq.model.agents import Agent
from sliceq.model.fleet import Fleet
from sliceq.model.host_sizes import HostSizes
from sliceq.model.resource import Allocation, Placement
from sliceq.model.sizes import NO_DEFAULTS, UNNAMED, HostSize, cores_and_memory, summable


class Amounts(NamedTuple):
    chips: float = 0
    accelerators: float = 0
    """Those of the chips that are not a `cpu` pool's cores."""
    cores: float = 0
    memory_mib: float = 0

    def plus(self, other: "Amounts") -> "Amounts":
        return Amounts(*map(add, self, other))

    def minus(self, other: "Amounts") -> "Amounts":
        return Amounts(*map(sub, self, other))


NOTHING = Amounts()


def total(amounts: Iterable[Amounts]) -> Amounts:
    return Amounts(*map(sum, zip(*amounts, strict=True)))


class Inventory:
    """Of one location, under one fleet. It keeps `agents` up to date for the next."""

    def __init__(self, fleet: Fleet, agents: dict[str, Agent]) -> None:
        self.agents = agents
        self._fleet = fleet
        self._host_sizes = HostSizes(fleet)
        self._pools_of_host = fleet.pools_of_hosts()
        self._sizes = {host: self._sizes_of(host) for host in self._pools_of_host}
        self.owned = total(map(self._all_of, self._sizes))

    def _sizes_of(self, host: str) -> dict[str, HostSize]:
        pools = self._pools_of_host[host]
        return {name: self._host_sizes.of(host, self._fleet.pools[name], self.agents.get) for name in pools}

    def _all_of(self, host: str) -> Amounts:
        return total(_amounts(size, size.chips, size.cores, size.memory_mib) for size in self._sizes[host].values())

    def put_agent(self, host: str, agent: Agent) -> None:
        self.agents[host] = agent
        if host in self._sizes:
            others = self.owned.minus(self._all_of(host))
            self._sizes[host] = self._sizes_of(host)
            self.owned = others.plus(self._all_of(host))

    def held_by(self, pool: str, placement: Placement) -> Amounts:
        return total(_held(self._sizes[each.host][pool], each) for each in placement)


def _amounts(size: HostSize, chips: float, cores: int, memory_mib: int) -> Amounts:
    return Amounts(chips, 0 if size.chips_are_cores else chips, cores, memory_mib)


def _held(size: HostSize, allocation: Allocation) -> Amounts:
    chips = summable(allocation.fraction or len(allocation.chips))
    # An older log does not say, and there each attempt had its chips' share.
    cores, memory = cores_and_memory(size, chips, UNNAMED, NO_DEFAULTS)
    return _amounts(size, chips, allocation.cores or cores, allocation.memory_mib or memory)
