"""What the scheduler knows of one pool. All of it is derived from the location's records."""

from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property

from sliceq.core.index.backlog import Backlog
from sliceq.core.index.capacity import Capacity, HostChips
from sliceq.core.index.claims import Claims
from sliceq.core.index.layout import HostSet, Layout, chip_bits
from sliceq.core.index.occupancy import Occupancy, footprint
from sliceq.core.index.opportunities import OpportunityGroups
from sliceq.core.index.preemptible import rung_of
from sliceq.core.index.reservations import Reservations
from sliceq.core.index.shape import Shape, tests_of_others
from sliceq.core.index.shares import Owners, Shares
from sliceq.core.index.stand_ins import is_in_the_queue
from sliceq.core.index.tags import TagCounts
from sliceq.core.state.location_state import is_unfinished
from sliceq.core.state.timing import preemption_time
from sliceq.model.agents import DrainedChips
from sliceq.model.constraint import Tags, Target
from sliceq.model.fleet import Fleet
from sliceq.model.lifecycle import OVER, QUEUED, State
from sliceq.model.resource import Placement, Resource, Tier, waiting_of
from sliceq.model.times import Millis

TagZones = dict[str, HostSet]
"""For each tag, the hosts on which work that carries it would change what a constraint sees."""


def _place_in_queue(resource: Resource | None) -> object:
    """None if it is not in the queue; otherwise what, in changing, calls for another look at it."""
    if resource is None or not is_in_the_queue(resource):
        return None
    spec, level = resource.spec, resource.standing and resource.standing.level
    if spec.constraint is None:
        return spec.priority, spec.max_run, level
    return (
        spec.priority,
        spec.max_run,
        level,
        resource.windows,
        waiting_of(resource).next_offer,
        waiting_of(resource).shared_misses,
        resource.hold is None,
    )


def has_new_terms(old: Resource, new: Resource) -> bool:
    """Of work that keeps its chips: it can be preempted now, or no longer, or ends at another time."""
    return (old.standing, old.ends_at, old.spec, old.borrowing) != (new.standing, new.ends_at, new.spec, new.borrowing)


class PoolIndex:
    def __init__(self, name: str, fleet: Fleet, owners: Owners) -> None:
        self.name = name
        self.config = fleet.pools[name]
        self.layout = Layout(self.config)
        self.capacity = Capacity(self.layout)
        self.occupancy = Occupancy(self.layout, self.config)
        self.tag_counts = TagCounts(self.layout)
        self.shares = Shares(name, fleet, owners)
        self.backlog = Backlog(self.config, self.shares)
        self.opportunities = OpportunityGroups()
        self.claims = Claims()
        self.reservations = Reservations(fleet, self.layout, 0, 0)
        self._fleet = fleet

        self.holds: dict[str, HostSet] = {}
        """The hosts of each owner's hold."""
        self.spot_holds: dict[str, HostSet] = {}
        """At most one, which binds only other spot."""
        self.borrowers: dict[str, dict[str, None]] = {}
        """By project."""
        self.claim_tag_zones: dict[str, TagZones] = {}
        self.hold_tag_zones: dict[str, TagZones] = {}
        self.untried: dict[str, None] = {}
        """ACCEPTED requests that no pass has seen yet, in order."""
        self.capacity_changed = False
        self.fits_when_empty: dict[Hashable, bool | None] = {}
        """What searches on `empty` have found; None where one gave up."""
        self.fits_when_empty_by_tags: dict[Hashable, bool | None] = {}
        """The same, where it holds only until tags move."""

    @cached_property
    def empty(self) -> Capacity:
        """With no work on it, but with its drained chips."""
        return Capacity(self.layout)

    @cached_property
    def flawless(self) -> Capacity:
        return Capacity(self.layout)

    def update_reservations(self, now: Millis) -> None:
        self.reservations = Reservations(self._fleet, self.layout, now, preemption_time(self.config))
        self._reconsider_everything()

    def set_up(self, host: str, up: bool) -> None:
        self.capacity.set_up(self.layout.numbers[host], up)
        self._reconsider_everything()

    def set_drained(self, host: str, drained: DrainedChips | None) -> None:
        number, chips = self.layout.numbers[host], sum(1 << each.chip for each in drained.chips) if drained else 0
        for view in (self.capacity, self.empty, self.occupancy):
            view.set_drained(number, chips)
        self.fits_when_empty.clear()
        self.fits_when_empty_by_tags.clear()
        self._reconsider_everything()

    def rest(self) -> None:
        """In place of a pass, when nobody waits."""
        self.backlog.take_awake()
        self.backlog.postponed.next_pass, self.capacity_changed = None, False

    def _reconsider_everything(self) -> None:
        self.backlog.wake_all()
        self.claims.check_all()

    def update(self, old: Resource | None, new: Resource | None) -> None:
        either = new or old
        if either is None or either.state is State.CREATING or (old and old.state in OVER and not is_unfinished(new)):
            return  # it is in no index yet, or any longer
        if either.spec.tags or either.spec.constraint:
            self.backlog.count_tag_user(either, is_unfinished(new))
        if either.state in QUEUED or (old and old.state in QUEUED):
            self._update_queue(old, new)
        before, after = footprint(old), footprint(new)
        if before or after:
            self.occupancy.update(old, new, before, after)
            self._update_claim(old, new)
            self._update_chips(old, new)
        had_hold, has_hold = old is not None and old.hold is not None, new is not None and new.hold is not None
        tier_changes = bool(old and old.borrowing) != bool(new and new.borrowing)
        if tier_changes or (bool(before) or had_hold) != (bool(after) or has_hold):
            self.shares.update(old, new)
        if tier_changes:
            self._update_borrowers(either, bool(new and new.borrowing))
        if had_hold or has_hold:
            self._update_hold(old, new)

    def _update_borrowers(self, resource: Resource, is_one: bool) -> None:
        if is_one:
            self.borrowers.setdefault(resource.project, {})[resource.name] = None
        else:
            del self.borrowers[resource.project][resource.name]
            if not self.borrowers[resource.project]:
                del self.borrowers[resource.project]

    def holds_of(self, tier: Tier) -> dict[str, HostSet]:
        return self.spot_holds if tier is Tier.SPOT else self.holds

    def _update_hold(self, old: Resource | None, new: Resource | None) -> None:
        if old and old.hold is not None:
            del self.holds_of(old.spec.tier)[old.name]
            self.hold_tag_zones.pop(old.name, None)
        if new and new.hold is not None:
            self.holds_of(new.spec.tier)[new.name] = self.layout.set_of(new.hold)
            shunned = [test for test in tests_of_others(new.spec.constraint) if test[0].max is not None]
            if shunned and new.spec.tier is not Tier.SPOT:
                self.hold_tag_zones[new.name] = self._tag_zones(shunned, new.hold)

    def _update_queue(self, old: Resource | None, new: Resource | None) -> None:
        before, after = _place_in_queue(old), _place_in_queue(new)
        if before != after:
            if old and before:
                self.opportunities.remove(old, self.backlog.remove(old))
            if new and after:
                self.opportunities.add(new, self.backlog.add(new))
        if new and new.state is State.ACCEPTED and not new.is_out_of_the_running:
            self.untried[new.name] = None
        elif old:
            self.untried.pop(old.name, None)

    def _update_claim(self, old: Resource | None, new: Resource | None) -> None:
        if (old and old.claim) is (new and new.claim):
            return
        if old and old.claim:
            self.capacity.toggle_claimed(self.chips_of(old.claim.placement))
            self.claims.remove(old.name, old.claim)
            self.claim_tag_zones.pop(old.name, None)
        if new and new.claim:
            self.capacity.toggle_claimed(self.chips_of(new.claim.placement))
            self.claims.add(new.name, new.claim)
            if tests := tests_of_others(new.spec.constraint):
                self.claim_tag_zones[new.name] = self._tag_zones(tests, [part.host for part in new.claim.placement])

    def _tag_zones(self, tests: Iterable[tuple[Tags, Target]], hosts: Iterable[str]) -> TagZones:
        zones: TagZones = {}
        for part, target in tests:
            for host in hosts:
                zones[target.tag] = zones.get(target.tag, 0) | self.layout.around(self.layout.numbers[host], part.scope)
        return zones

    def _update_chips(self, old: Resource | None, new: Resource | None) -> None:
        if old and old.placement and not (new and new.placement):
            self.vacate(old)
            self.claims.note_gone(old.name)
            self.capacity_changed = True
        elif new and new.placement and not (old and old.placement):
            self.occupy(new)
        elif old and new and new.placement and old.state is new.state and has_new_terms(old, new):
            self._count_tags(old, -1)  # `app-tag/` may now find it under other labels
            self._count_tags(new, 1)
            self.claims.check_all()

    def occupy(self, resource: Resource) -> None:
        self.capacity.take(self.chips_of(resource.placement))
        self._count_tags(resource, 1)

    def vacate(self, resource: Resource) -> None:
        """Also for a trial, which `occupy` undoes."""
        self.capacity.give_back(self.chips_of(resource.placement))
        self._count_tags(resource, -1)

    def _count_tags(self, resource: Resource, by: int) -> None:
        if resource.spec.tags:
            self.tag_counts.change(resource, by)
            self.fits_when_empty_by_tags.clear()

    def may_preempt(self, shape: Shape) -> bool:
        preemptible = self.occupancy.preemptible
        return bool(preemptible) and not shape.borrows and preemptible.has_any_for(rung_of(shape))

    @contextmanager
    def without_claim_of(self, claimant: Resource) -> Iterator[None]:
        """A trial in which the chips that it has claimed are free, unless a victim still has them."""
        claimed = self.chips_of(claimant.claim.placement if claimant.claim else ())
        self.capacity.toggle_claimed(claimed)
        try:
            yield
        finally:
            self.capacity.toggle_claimed(claimed)

    def hosts_on_hold(self, but_for: str | None = None) -> HostSet:
        on_hold = 0
        for owner, hosts in self.holds.items():
            on_hold |= 0 if owner == but_for else hosts
        return on_hold

    def chips_of(self, placement: Placement) -> list[HostChips]:
        return [(self.layout.numbers[part.host], chip_bits(part.chips)) for part in placement]
