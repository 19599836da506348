"""What one node of a request needs, and what it is given of one host."""

import math
from functools import lru_cache

from msgspec import Struct

from sliceq.model.resource import Allocation, Node, Policy, Resource
from sliceq.model.sizes import ALL, NO_DEFAULTS, UNNAMED, Chips, Defaults, HostSize, Resources, cores_and_memory


class Need(Struct, frozen=True, cache_hash=True, gc=False):
    chips: Chips
    """Of the whole node. The rest is for each of its hosts."""
    named: Resources = UNNAMED
    defaults: Defaults = NO_DEFAULTS
    core_caps: tuple[tuple[str, int], ...] = ()
    project: str = ""
    """Only for a part of a chip, which it may have to share within its project."""

    @property
    def is_part(self) -> bool:
        return 0 < self.chips < 1

    @property
    def is_plain(self) -> bool:
        """It needs whole chips, and their share of the host."""
        return self.chips >= 1 and self.named == UNNAMED and self.defaults == NO_DEFAULTS and not self.core_caps

    def chips_on(self, host: HostSize) -> Chips:
        return min(self.chips, host.chips)

    def cores_and_memory_on(self, host: HostSize) -> tuple[int, int]:
        if not (host.cores or host.memory_mib):
            return 0, 0
        most_cores = min(cap for _, cap in self.core_caps) if self.core_caps else None
        return cores_and_memory(host, self.chips_on(host), self.named, self.defaults, most_cores)

    def held_in(self, part: Allocation, host: HostSize) -> tuple[int, int]:
        """Its cores and memory there. Work that began before its host's were counted has its usual part of them."""
        cores, memory = self.cores_and_memory_on(host)
        return cores and (part.cores or cores), memory and (part.memory_mib or memory)


class Pick(Struct, frozen=True, gc=False):
    """One node's part of one host."""

    host: int
    chips: int
    """A bit for each. Of a part of a chip, that chip's."""
    cores: int
    memory_mib: int
    need: Need


@lru_cache(maxsize=1024)
def plain_need(chips: int) -> Need:
    return Need(chips)


def need_of(node: Node, policy: Policy | None, project: str) -> Need:
    if node.resources is None and policy is None and node.chips >= 1:
        return plain_need(node.chips)
    defaults, core_caps = (policy.defaults or NO_DEFAULTS, policy.core_caps) if policy else (NO_DEFAULTS, ())
    return Need(node.chips, node.resources or UNNAMED, defaults, core_caps, project if 0 < node.chips < 1 else "")


def largest_first(nodes: tuple[Node, ...]) -> tuple[Node, ...]:
    """The order in which they are placed."""
    return nodes if len(nodes) == 1 else tuple(sorted(nodes, key=_largeness, reverse=True))


def _largeness(node: Node) -> tuple[float, ...]:
    named = node.resources or UNNAMED
    return node.chips, *(math.inf if amount == ALL else amount or 0 for amount in (named.cores, named.memory_mib))


def needs_of(resource: Resource) -> tuple[Need, ...]:
    spec = resource.spec
    return tuple([need_of(node, spec.policy, resource.project) for node in largest_first(spec.nodes)])
