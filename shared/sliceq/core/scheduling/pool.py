"""What the scheduler knows of one pool. All of it is derived from the location's records."""

from functools import cached_property

from sliceq.core.scheduling.capacity import Capacity, Share
from sliceq.core.scheduling.layout import Layout, members
from sliceq.core.scheduling.packing import Packing
from sliceq.core.scheduling.queue import Queue
from sliceq.model.fleet import Pool
from sliceq.model.lifecycle import QUEUED, State
from sliceq.model.resource import Member, Placement, Resource, Spec


def _competes(resource: Resource | None) -> bool:
    return resource is not None and resource.state in QUEUED and resource.not_before is None


class PoolIndex:
    def __init__(self, name: str, config: Pool) -> None:
        self.name = name
        self.config = config
        self.layout = Layout(config)
        self.capacity = Capacity(self.layout)
        self.queue = Queue()
        self.holders: dict[int, set[str]] = {}
        self.untried: dict[str, None] = {}
        """ACCEPTED requests that the next pass sees for the first time, in order."""
        self.needs_pass = True

    @cached_property
    def idle_capacity(self) -> Capacity:
        """The pool as if it were idle and healthy."""
        return Capacity(self.layout)

    def update(self, old: Resource | None, new: Resource | None) -> None:
        if _competes(old) != _competes(new):
            self.needs_pass = True
            if old and _competes(old):
                self.queue.remove(old)
            elif new:
                self.queue.add(new)
        if old:
            self.untried.pop(old.name, None)
        if new and new.state is State.ACCEPTED and _competes(new):
            self.untried[new.name] = None
        if old and old.placement and not (new and new.placement):
            self._vacate(old)
        if new and new.placement and not (old and old.placement):
            self._occupy(new)

    def set_up(self, host: str, up: bool) -> None:
        self.capacity.set_up(self.layout.numbers[host], up)
        self.needs_pass = True

    def _occupy(self, resource: Resource) -> None:
        shares = self.shares(resource.placement)
        self.capacity.take(shares)
        for host, _ in shares:
            self.holders.setdefault(host, set()).add(resource.name)

    def _vacate(self, resource: Resource) -> None:
        shares = self.shares(resource.placement)
        self.capacity.give_back(shares)
        for host in {host for host, _ in shares}:
            self.holders[host].remove(resource.name)
            if not self.holders[host]:
                del self.holders[host]
        self.needs_pass = True

    def shares(self, placement: Placement) -> list[Share]:
        return [(self.layout.numbers[m.host], sum(1 << chip for chip in m.chips)) for m in placement]

    def placement(self, spec: Spec, packing: Packing) -> Placement:
        return tuple(
            Member(node.id, self.layout.names[host], tuple(members(chips)))
            for node, shares in zip(spec.nodes, packing, strict=True)
            for host, chips in shares
        )
