"""Who can be preempted for whom, and at what cost."""

import heapq
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from sortedcontainers import SortedList

from sliceq.core.index.shape import Shape, priority_of
from sliceq.core.index.shares import Share, Shares, ranked_together
from sliceq.model.lifecycle import State
from sliceq.model.resource import Resource, Tier
from sliceq.model.times import Millis

_DEARER_THAN_ANY_SPOT = 1 << 70
_TURN_COST = 1 << 24


class Victims(NamedTuple):
    """A class of work that can make way. All of one class can be preempted by the same requests."""

    is_spot: bool
    is_leaving: bool = False
    level: int = 0
    """Above 0 once its turn is over. The rest are set only then."""
    share: Share | None = None
    priority: int = 0


class Asker(NamedTuple):
    is_spot: bool
    turns: frozenset[object] | None = None
    """The classes whose turn it may take. None for all that any request of its tier might."""

    def may_preempt(self, victims: Victims) -> bool:
        if victims.is_leaving or victims.is_spot > self.is_spot:
            return True
        return victims.is_spot == self.is_spot and victims.level > 0 and (self.turns is None or victims in self.turns)


def asker_of(shape: Shape) -> Asker:
    return Asker(shape.tier is Tier.SPOT, shape.turns)


def _loss_rate(resource: Resource) -> float:
    return resource.charge if resource.state is State.ACTIVE and not resource.spec.resumable else 0


def lost_work(resource: Resource, now: Millis) -> int:
    """The chip-milliseconds that preempting it would throw away."""
    return round(_loss_rate(resource) * (now - (resource.checkpoint or resource.since)))


def _turn_cost(resource: Resource) -> float:
    """Turns are taken from those with most service, and from spot work first."""
    if not (resource.standing and resource.standing.level and resource.state is State.ACTIVE):
        return 0
    cost = resource.charge * (_TURN_COST >> 2 * resource.standing.level)
    return cost if resource.tier is Tier.SPOT else cost * _DEARER_THAN_ANY_SPOT


def cost_of(resource: Resource, now: Millis) -> float:
    return lost_work(resource, now) + _turn_cost(resource)


class Preemptible:
    def __init__(self, shares: Shares, has_turns: bool) -> None:
        self.classes: dict[Victims, int] = {}
        """How many there are of each, but for work that is leaving and could not have been preempted."""
        self._shares = shares
        self._has_turns = has_turns
        self._lines: dict[tuple[Victims, float, float], SortedList[tuple[Millis, str]]] = {}
        """By what makes up their cost, youngest first."""

    def __bool__(self) -> bool:
        return bool(self.classes)

    def class_of(self, occupant: Resource) -> Victims | None:
        """None if nobody may preempt it."""
        standing, is_spot = occupant.standing, occupant.tier is Tier.SPOT
        if occupant.state is State.SUSPENDING:
            return Victims(is_spot, is_leaving=True)
        if occupant.waiting or (standing and standing.protected and is_spot):
            return None
        if standing and standing.level:
            share = ranked_together(self._shares.of(occupant))
            return Victims(is_spot, False, standing.level, share, priority_of(occupant.spec))
        return Victims(is_spot) if is_spot else None

    def can_make_way(self, occupant: Resource, asker: Asker) -> bool:
        """Whether its chips can be had: it is leaving anyway, or of a lower tier, or its turn is over."""
        victims = self.class_of(occupant)
        return victims is not None and asker.may_preempt(victims)

    def note(self, occupant: Resource, add: bool) -> None:
        if (victims := self.class_of(occupant)) is None:
            return
        key = victims, _loss_rate(occupant), _turn_cost(occupant)
        entry = -(occupant.checkpoint or occupant.since), occupant.name
        if key not in self._lines:
            self._lines[key] = SortedList()
        (self._lines[key].add if add else self._lines[key].remove)(entry)
        if victims.level and not self._lines[key]:
            del self._lines[key]
        if not victims.is_leaving or victims.is_spot or occupant.standing:
            self.classes[victims] = self.classes.get(victims, 0) + (1 if add else -1)
            if not self.classes[victims]:
                del self.classes[victims]

    def has_any_for(self, asker: Asker) -> bool:
        """Work that is leaving counts if it could have been preempted, since others may share in its chips."""
        if asker.is_spot and not self._has_turns:
            return False
        return any(asker.may_preempt(each) and each.is_spot >= asker.is_spot for each in self.classes)

    def members_of(self, classes: Iterable[object]) -> Iterator[str]:
        wanted = set(classes)
        return (name for (victims, *_), line in self._lines.items() if victims in wanted for _, name in line)

    def cheapest(self, asker: Asker, occupants: dict[str, Resource], now: Millis) -> Iterator[Resource]:
        open_lines = (line for (victims, *_), line in self._lines.items() if asker.may_preempt(victims))
        lines = [(occupants[name] for _, name in line) for line in open_lines]
        return heapq.merge(*lines, key=lambda occupant: (cost_of(occupant, now), occupant.name))
