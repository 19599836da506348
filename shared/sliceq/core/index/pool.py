"""What the scheduler knows of one pool. All of it is derived from the location's records."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import NamedTuple

from sliceq.core.index.backlog import TIERS, Backlog, Stage
from sliceq.core.index.capacity import Capacity
from sliceq.core.index.claims import Claims
from sliceq.core.index.layout import HostSet, Layout, chip_bits, host_set, union
from sliceq.core.index.line import is_overdue
from sliceq.core.index.needs import Pick, need_of
from sliceq.core.index.occupancy import Occupancy, footprint
from sliceq.core.index.opportunities import OpportunityGroups
from sliceq.core.index.owners import Owners
from sliceq.core.index.preemptible import asker_of
from sliceq.core.index.reservations import Reservations
from sliceq.core.index.shape import Shape, priority_of, tests_of_others
from sliceq.core.index.shares import Shares
from sliceq.core.index.stand_ins import is_in_the_queue
from sliceq.core.index.tags import TagCounts
from sliceq.core.state.location_state import is_unfinished
from sliceq.core.state.timing import preemption_time
from sliceq.model.agents import DrainedChip
from sliceq.model.constraint import Tags, Target
from sliceq.model.fleet import Fleet
from sliceq.model.lifecycle import OVER, QUEUED, State
from sliceq.model.resource import Claim, Placement, Resource, Tier, waiting_of
from sliceq.model.sizes import Chips, HostSize, largest_part
from sliceq.model.times import Millis

TagZones = dict[str, HostSet]
"""For each tag, the hosts on which work that carries it would change what a constraint sees."""


def _place_in_line(resource: Resource | None) -> object:
    """None if it is in no line; otherwise what, in changing, calls for another look at it."""
    if resource is None or not is_in_the_queue(resource) or (waiting := waiting_of(resource)).hold is not None:
        return None
    spec, level = resource.spec, resource.standing and resource.standing.level
    place = spec.priority, is_overdue(resource), spec.max_run, level
    return place if spec.constraint is None else (*place, resource.windows, waiting.next_offer, waiting.shared_misses)


def has_new_terms(old: Resource, new: Resource) -> bool:
    """Of work that keeps its chips: it can be preempted now, or no longer, or ends at another time."""
    return (old.standing, old.ends_at, old.spec, old.borrowing) != (new.standing, new.ends_at, new.spec, new.borrowing)


class HoldScope(NamedTuple):
    owner: Resource
    stage: Stage
    priority: int
    hosts: HostSet
    """Those on which no other request of its priority gets a hold meanwhile."""


class PoolIndex:
    def __init__(self, name: str, fleet: Fleet, owners: Owners, size_of: Callable[[str], HostSize]) -> None:
        self.name = name
        self.config = fleet.pools[name]
        self.layout = Layout(self.config, fleet.queues, size_of)
        self.may_count_more_than_chips = self.layout.counts_more_than_chips or any(
            each.has_agents or each.is_kubernetes for each in fleet.pools.values()
        )
        """Before the next fleet: an agent may yet report a host's size, also from the host's other pool."""
        self.capacity = Capacity(self.layout)
        self.tag_counts = TagCounts(self.layout)
        self.shares = Shares(name, fleet, owners, self.layout.largest)
        self.occupancy = Occupancy(self.layout, self.config, self.shares)
        self.backlog = Backlog(self.config, self.shares, self.layout.everything)
        self.opportunities = OpportunityGroups()
        self.claims = Claims()
        self.reservations = Reservations(fleet, self.config, self.layout, 0, 0)
        self.preemption_time = preemption_time(fleet, name)
        self._fleet = fleet
        self._rivals = _hosts_of_rivals(fleet, self.layout)

        self.holds: dict[str, HostSet] = {}
        """The hosts of each owner's hold."""
        self.spot_holds: dict[str, HostSet] = {}
        """They bind only other spot."""
        self.hold_scopes: dict[str, HoldScope] = {}
        self.hold_starts: dict[str, Millis] = {}
        """When each hold's hosts will have room, kept until something changes on one of them."""
        self.borrowers: dict[str, dict[str, None]] = {}
        """By project."""
        self.claim_tag_zones: dict[str, TagZones] = {}
        self.hold_tag_zones: dict[str, TagZones] = {}
        self.untried: dict[str, None] = {}
        """ACCEPTED requests that no pass has seen yet, in order."""
        self._picks: dict[str, list[Pick]] = {}
        self.next_look: Millis | None = None
        """When the passing of time alone may let something start."""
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
        self.reservations = Reservations(self._fleet, self.config, self.layout, now, self.preemption_time)
        self._reconsider_everything()

    def set_up(self, host: str, up: bool) -> None:
        self.capacity.set_up(self.layout.numbers[host], up)
        self._reconsider_everything()

    def set_drained(self, host: str, drained: tuple[DrainedChip, ...]) -> None:
        number, chips = self.layout.numbers[host], sum(1 << each.chip for each in drained)
        for view in (self.capacity, self.empty, self.occupancy):
            view.set_drained(number, chips)
        self.fits_when_empty.clear()
        self.fits_when_empty_by_tags.clear()
        self._reconsider_everything()

    def set_size(self, host: int, size: HostSize) -> None:
        """While nothing is on the host."""
        self.layout.set_size(host, size)
        for view in (self.capacity, self.empty, self.flawless, self.occupancy):
            view.follow_size(host)
        self.fits_when_empty.clear()
        self.fits_when_empty_by_tags.clear()
        self._reconsider_everything()

    def rest(self) -> None:
        """In place of a pass, when nobody waits."""
        self.backlog.take_awake()
        self.backlog.postponed.next_pass, self.next_look, self.capacity_changed = None, None, False

    def _reconsider_everything(self) -> None:
        self.backlog.wake_all()
        self.claims.check_all()
        self.hold_starts.clear()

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
            self._update_footprint(old, new, before is after)
        had_hold, has_hold = old is not None and old.hold is not None, new is not None and new.hold is not None
        tier_changes = bool(old and old.borrowing) != bool(new and new.borrowing)
        if tier_changes or had_hold != has_hold or bool(before) != bool(after):
            self.shares.update(old, new)
        if either.spec.borrow and bool(old and old.has_borrowed_chips) != (
            borrows := bool(new and new.has_borrowed_chips)
        ):
            self._update_borrowers(either, borrows)
        if had_hold or has_hold:
            self._update_hold(old, new)

    def _update_footprint(self, old: Resource | None, new: Resource | None, is_the_same: bool) -> None:
        before = self._picks[old.name] if old and footprint(old) else []
        after = before if is_the_same else self._picks_in(new, footprint(new)) if new else []
        self.occupancy.update(old, new, before, after)
        if self.hold_starts:
            hosts = host_set([pick.host for pick in (*before, *after)])
            self.hold_starts = {name: at for name, at in self.hold_starts.items() if not self.holds[name] & hosts}
        if old and old.claim and not (new and new.claim is old.claim):
            self._drop_claim(old, old.claim)
        if old and old.placement and not (new and new.placement):
            self.vacate(old)
            self.claims.note_gone(old.name)
            self.capacity_changed = True
        if new and after:
            self._picks[new.name] = after
        elif old:
            del self._picks[old.name]
        if new and new.claim and not (old and old.claim is new.claim):
            self._add_claim(new, new.claim)
        if new and new.placement and not (old and old.placement):
            self.occupy(new)
        elif old and new and new.placement and old.state is new.state and has_new_terms(old, new):
            self._count_tags(old, -1)  # `app-tag/` may now find it under other labels
            self._count_tags(new, 1)
            self.claims.check_all()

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
            del self.holds_of(old.tier)[old.name]
            del self.hold_scopes[old.name]
            self.hold_starts.pop(old.name, None)
            self.hold_tag_zones.pop(old.name, None)
        if new and new.hold is not None:
            self.holds_of(new.tier)[new.name] = self.layout.set_of(new.hold)
            self.hold_scopes[new.name] = HoldScope(
                new,
                Stage(TIERS.index(new.tier), -priority_of(new.spec)),
                priority_of(new.spec),
                self.rivals_of(new.spec.queue),
            )
            shunned = [test for test in tests_of_others(new.spec.constraint) if test[0].max is not None]
            if shunned and new.tier is not Tier.SPOT:
                self.hold_tag_zones[new.name] = self._tag_zones(shunned, new.hold)

    def _update_queue(self, old: Resource | None, new: Resource | None) -> None:
        before, after = _place_in_line(old), _place_in_line(new)
        if before != after:
            if old and before:
                self.opportunities.remove(old, self.backlog.remove(old))
            if new and after:
                self.opportunities.add(new, self.backlog.add(new))
        if new and new.state is State.ACCEPTED and not new.is_out_of_the_running:
            self.untried[new.name] = None
        elif old:
            self.untried.pop(old.name, None)

    def _drop_claim(self, claimant: Resource, claim: Claim) -> None:
        self.capacity.set_claimed(self._picks[claimant.name], False)
        self.claims.remove(claimant.name, claim)
        self.claim_tag_zones.pop(claimant.name, None)

    def _add_claim(self, claimant: Resource, claim: Claim) -> None:
        self.capacity.set_claimed(self._picks[claimant.name], True)
        self.claims.add(claimant.name, claim)
        if tests := tests_of_others(claimant.spec.constraint):
            self.claim_tag_zones[claimant.name] = self._tag_zones(tests, [part.host for part in claim.placement])

    def _tag_zones(self, tests: Iterable[tuple[Tags, Target]], hosts: Iterable[str]) -> TagZones:
        zones: TagZones = {}
        for part, target in tests:
            for host in hosts:
                zones[target.tag] = zones.get(target.tag, 0) | self.layout.around(self.layout.numbers[host], part.scope)
        return zones

    def occupy(self, resource: Resource) -> None:
        self.capacity.take(self._picks[resource.name])
        self._count_tags(resource, 1)

    def vacate(self, resource: Resource) -> None:
        """Also for a trial, which `occupy` undoes."""
        self.capacity.give_back(self._picks[resource.name])
        self._count_tags(resource, -1)

    def _count_tags(self, resource: Resource, by: int) -> None:
        if resource.spec.tags:
            self.tag_counts.change(resource, by)
            self.fits_when_empty_by_tags.clear()

    def may_preempt(self, shape: Shape) -> bool:
        preemptible = self.occupancy.preemptible
        return bool(preemptible) and not shape.borrows and preemptible.has_any_for(asker_of(shape))

    @contextmanager
    def without_claim_of(self, claimant: Resource) -> Iterator[None]:
        """A trial in which the chips that it has claimed are free, unless a victim still has them."""
        claimed = self._picks[claimant.name] if claimant.claim else []
        self.capacity.set_claimed(claimed, False)
        try:
            yield
        finally:
            self.capacity.set_claimed(claimed, True)

    def hosts_on_hold(self, but_for: str | None = None) -> HostSet:
        return union(hosts for owner, hosts in self.holds.items() if owner != but_for)

    def holds_that_bind(self, tier: Tier, priority: int) -> list[tuple[str, HostSet]]:
        """Within a tier, a request may take hosts that are held for a lower priority."""
        holds = self.holds_of(tier).items()
        return [(owner, hosts) for owner, hosts in holds if self.hold_scopes[owner].priority >= priority]

    def open_for_a_hold(self, tier: Tier, priority: int) -> HostSet:
        """Where there is no hold yet, for the first request that does not fit.

        Each zone has one for each priority, or more if its queues of that priority have no host in common.
        """
        taken = 0
        for owner, hosts in self.holds_of(tier).items():
            scope = self.hold_scopes[owner]
            if scope.priority == priority:
                zones = -1 if tier is Tier.SPOT else union(z for z in self.reservations.zones.values() if z & hosts)
                taken |= hosts | scope.hosts & zones
        return self.layout.everything & ~taken

    def unheld(self, tier: Tier, priority: int, but_for: str | None = None) -> HostSet:
        """The hosts that no other hold of that priority has."""
        scopes, holds = self.hold_scopes, self.holds_of(tier).items()
        return self.layout.everything & ~union(
            hosts for owner, hosts in holds if owner != but_for and scopes[owner].priority == priority
        )

    def stages(self) -> list[Stage]:
        return sorted({*self.backlog.stages, *(scope.stage for scope in self.hold_scopes.values())})

    def held_against(self, tier: Tier, priority: int, but_for: str | None = None) -> HostSet:
        held, scopes = 0, self.hold_scopes
        for owner, hosts in self.holds_of(tier).items():
            if scopes[owner].priority >= priority and owner != but_for:
                held |= hosts
        return held

    def held_for_higher(self, tier: Tier, priority: int) -> HostSet:
        return self.held_against(tier, priority + 1)

    def rivals_of(self, queue: str | None) -> HostSet:
        return self._rivals.get(queue, self.layout.everything)

    def picks_of(self, occupant: Resource) -> list[Pick]:
        """One for each entry of its placement or its claim."""
        return self._picks[occupant.name]

    def _picks_in(self, resource: Resource, placement: Placement) -> list[Pick]:
        spec, layout, picks = resource.spec, self.layout, []
        needs = {node.id: need_of(node, spec.policy, resource.project) for node in spec.nodes} if placement else {}
        for part in placement:
            host, need = layout.numbers[part.host], needs[part.node]
            cores, memory = need.held_in(part, layout.sizes[host])
            picks.append(Pick(host, chip_bits(part.chips), cores, memory, need))
        return picks

    def charge_of(self, placement: Placement) -> Chips:
        sizes, numbers = self.layout.sizes, self.layout.numbers
        return sum(
            largest_part(
                sizes[numbers[part.host]], part.fraction or len(part.chips), part.cores or 0, part.memory_mib or 0
            )
            for part in placement
        )


def _hosts_of_rivals(fleet: Fleet, layout: Layout) -> dict[str | None, HostSet]:
    """For each queue, the hosts of all queues of its priority that overlap it, or overlap those."""
    groups: dict[int, list[HostSet]] = {}
    for name, hosts in layout.queues.items():
        equals = groups.get(priority := fleet.queues[name].priority, [])
        merged = hosts | union(group for group in equals if group & hosts)
        groups[priority] = [*(group for group in equals if not group & hosts), merged]
    return {
        name: union(group for group in groups[fleet.queues[name].priority] if group & hosts)
        for name, hosts in layout.queues.items()
    }
