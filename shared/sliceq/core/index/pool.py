"""What the scheduler knows of one pool. All of it is derived from the location's records."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from sliceq.core.index.capacity import Capacity, HostChips
from sliceq.core.index.layout import HostSet, Layout, chip_bits, chip_numbers
from sliceq.core.index.occupancy import Occupancy, footprint
from sliceq.core.index.queue import Queue
from sliceq.core.index.reservations import Reservations
from sliceq.core.index.shape import tests_of_others
from sliceq.core.index.tags import TagCounts
from sliceq.core.index.usage import Usage
from sliceq.core.placement.packing import Packing
from sliceq.core.placement.search import Finder
from sliceq.model.fleet import Fleet
from sliceq.model.lifecycle import QUEUED, State
from sliceq.model.resource import Allocation, Placement, Resource, Spec, Tier
from sliceq.model.times import Millis


def _is_eligible(resource: Resource) -> bool:
    return resource.state in QUEUED and resource.not_before is None


def _place_in_queue(resource: Resource | None) -> object:
    """None if it is not in the queue; otherwise what, in changing, calls for another look at it."""
    if resource is None or resource.claim or not _is_eligible(resource):
        return None
    return resource.windows, resource.next_offer


class PoolIndex:
    def __init__(self, name: str, fleet: Fleet) -> None:
        self.name = name
        self.config = fleet.pools[name]
        self.layout = Layout(self.config)
        self.capacity = Capacity(self.layout)
        self.occupancy = Occupancy(self.layout, self.config)
        self.tag_counts = TagCounts(self.layout)
        self.finder = Finder(self.layout, self.capacity, self.tag_counts)
        self.usage = Usage(name, fleet)
        self.queue = Queue(self.config)
        self.reservations = Reservations(fleet, self.layout, 0)
        self._fleet = fleet

        self.holds: dict[str, HostSet] = {}
        """The held hosts of each owner."""
        self.claimants: set[str] = set()
        self.claims_to_check: set[str] = set()
        self.guards: dict[str, dict[str, HostSet]] = {}
        """For each claimant and tag, the hosts where its constraint depends on that tag's count staying as it is."""
        self._waiting_for: dict[str, set[str]] = {}
        """The claimants that each victim is in the way of."""
        self.untried: dict[str, None] = {}
        """ACCEPTED requests that no pass has seen yet, in order."""
        self.capacity_changed = False

    def update_reservations(self, now: Millis) -> None:
        self.reservations = Reservations(self._fleet, self.layout, now)
        self._reconsider_everything()

    def set_up(self, host: str, up: bool) -> None:
        self.capacity.set_up(self.layout.numbers[host], up)
        self._reconsider_everything()

    def _reconsider_everything(self) -> None:
        self.queue.all_awake = True
        self.claims_to_check |= self.claimants

    def update(self, old: Resource | None, new: Resource | None) -> None:
        if new and new.state is State.CREATING:
            return  # it is in no index yet
        self._update_queue(old, new)
        self.usage.update(old, new)
        if footprint(old) or footprint(new):
            self.occupancy.update(old, new)
            self._update_claim(old, new)
            self._update_chips(old, new)
        self.queue.all_awake |= old is not None and bool(old.claim or old.hold is not None)
        if old and old.hold is not None:
            del self.holds[old.name]
        if new and new.hold is not None:
            self.holds[new.name] = self.layout.set_of(new.hold)

    def _update_queue(self, old: Resource | None, new: Resource | None) -> None:
        before, after = _place_in_queue(old), _place_in_queue(new)
        if before != after:
            if old and before:
                self.queue.remove(old)
                # Others may have stood back for it.
                self.queue.all_awake |= not (after or footprint(new))
            if new and after:
                self.queue.add(new)
        if new and new.state is State.ACCEPTED and _is_eligible(new):
            self.untried[new.name] = None
        elif old:
            self.untried.pop(old.name, None)

    def _update_claim(self, old: Resource | None, new: Resource | None) -> None:
        if (old and old.claim) is (new and new.claim):
            return
        if old and old.claim:
            self.capacity.toggle_promise(self.shares(old.claim.placement))
            self.claimants.remove(old.name)
            self.claims_to_check.discard(old.name)
            for victim in old.claim.victims:
                self._waiting_for[victim].remove(old.name)
                if not self._waiting_for[victim]:
                    del self._waiting_for[victim]
            self.guards.pop(old.name, None)
        if new and new.claim:
            self.capacity.toggle_promise(self.shares(new.claim.placement))
            self.claimants.add(new.name)
            self.claims_to_check.add(new.name)
            for victim in new.claim.victims:
                self._waiting_for.setdefault(victim, set()).add(new.name)
            for scope, tag in tests_of_others(new.spec.constraint):
                guard = self.guards.setdefault(new.name, {})
                for host, _ in self.shares(new.claim.placement):
                    guard[tag] = guard.get(tag, 0) | self.layout.around(host, scope)

    def _update_chips(self, old: Resource | None, new: Resource | None) -> None:
        if old and old.placement and not (new and new.placement):
            self.vacate(old)
            self.claims_to_check |= self._waiting_for.get(old.name, set())
            self.queue.all_awake = self.capacity_changed = True
        elif new and new.placement and not (old and old.placement):
            self.occupy(new)
            self.queue.all_awake |= bool(new.spec.tags)  # a constraint may have waited for them
        elif new and new.state is State.SUSPENDING and self.occupancy.spot_occupants:
            self.queue.all_awake = True  # its chips may complete a preemption

    def occupy(self, resource: Resource) -> None:
        self.capacity.take(self.shares(resource.placement))
        self._count_tags(resource, 1)

    def vacate(self, resource: Resource) -> None:
        """Also for a trial, which `occupy` undoes."""
        self.capacity.give_back(self.shares(resource.placement))
        self._count_tags(resource, -1)

    def _count_tags(self, resource: Resource, by: int) -> None:
        if resource.spec.tags:
            self.tag_counts.change(resource, by)
            self.finder.forget_verdicts()

    def may_preempt(self, tier: Tier) -> bool:
        return tier is not Tier.SPOT and self.occupancy.spot_occupants > 0

    @contextmanager
    def as_if_unpromised(self, claimants: Iterable[Resource]) -> Iterator[None]:
        """A trial in which the chips that are promised to them are free, unless they are still held."""
        shares = [share for each in claimants if each.claim for share in self.shares(each.claim.placement)]
        self.capacity.toggle_promise(shares)
        try:
            yield
        finally:
            self.capacity.toggle_promise(shares)

    def held_hosts(self, but_for: str | None = None) -> HostSet:
        held = 0
        for owner, hosts in self.holds.items():
            held |= 0 if owner == but_for else hosts
        return held

    def shares(self, placement: Placement) -> list[HostChips]:
        return [(self.layout.numbers[m.host], chip_bits(m.chips)) for m in placement]

    def placement(self, spec: Spec, packing: Packing) -> Placement:
        """A packing lists nodes largest first; a placement, as the request does."""
        largest_first = sorted(spec.nodes, key=lambda node: -node.chips)
        shares = {node.id: own for node, own in zip(largest_first, packing, strict=True)}
        return tuple(
            Allocation(node.id, self.layout.names[host], chip_numbers(chips))
            for node in spec.nodes
            for host, chips in shares[node.id]
        )
