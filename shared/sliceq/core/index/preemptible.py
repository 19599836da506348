"""Who can be preempted for whom, and at what cost."""

import heapq
from collections.abc import Iterator
from typing import NamedTuple

from sortedcontainers import SortedList

from sliceq.core.index.shape import Shape
from sliceq.core.state.standing import TOP_LEVEL
from sliceq.model.lifecycle import State
from sliceq.model.resource import Resource, Tier
from sliceq.model.times import Millis

_MOST_FORGIVEN = 8
_DEARER_THAN_ANY_SPOT = 1 << 50


class Rung(NamedTuple):
    """Of a request that asks for chips, or of one that has them."""

    is_spot: bool
    level: int

    def may_preempt(self, other: "Rung") -> bool:
        return other.is_spot > self.is_spot or (other.is_spot == self.is_spot and other.level > self.level)


_LEAVING = Rung(True, TOP_LEVEL + 1)


def rung_of(shape: Shape) -> Rung:
    return Rung(shape.tier is Tier.SPOT, shape.level)


def _rung_held(occupant: Resource) -> Rung | None:
    """None if nobody may preempt it."""
    standing = occupant.standing
    if occupant.state is State.SUSPENDING:
        return _LEAVING
    if occupant.claim or (standing and standing.protected and occupant.tier is Tier.SPOT):
        return None
    level = standing.level if standing else 0
    return Rung(occupant.tier is Tier.SPOT, level) if level or occupant.tier is Tier.SPOT else None


def can_make_way(occupant: Resource, asker: Rung) -> bool:
    """Whether its chips can be had: it is leaving anyway, or of a lower tier, or its turn is over."""
    rung = _rung_held(occupant)
    return rung is not None and asker.may_preempt(rung)


def _loss_rate(resource: Resource) -> float:
    return resource.charge if resource.state is State.ACTIVE and not resource.spec.resumable else 0


def lost_work(resource: Resource, now: Millis) -> int:
    """The chip-milliseconds that preempting it would throw away."""
    return round(_loss_rate(resource) * (now - (resource.checkpoint or resource.since)))


def _turn_cost(resource: Resource) -> float:
    """Turns are taken from those with most service that have waited least, and from spot work first."""
    if not (resource.standing and resource.standing.level and resource.state is State.ACTIVE):
        return 0
    levels_of_favour = TOP_LEVEL - resource.standing.level + min(resource.standing.forgiven, _MOST_FORGIVEN)
    cost: float = resource.charge * 4**levels_of_favour
    return cost if resource.tier is Tier.SPOT else cost * _DEARER_THAN_ANY_SPOT


def cost_of(resource: Resource, now: Millis) -> float:
    return lost_work(resource, now) + _turn_cost(resource)


class Preemptible:
    def __init__(self) -> None:
        self._counts: dict[Rung, int] = {}
        self._lines: dict[tuple[Rung, float, float], SortedList[tuple[Millis, str]]] = {}
        """By what makes up their cost, youngest first."""

    def __bool__(self) -> bool:
        return bool(self._counts)

    def note(self, occupant: Resource, add: bool) -> None:
        if (rung := _rung_held(occupant)) is None:
            return
        key, entry = (
            (rung, _loss_rate(occupant), _turn_cost(occupant)),
            (-(occupant.checkpoint or occupant.since), occupant.name),
        )
        if key not in self._lines:
            self._lines[key] = SortedList()
        (self._lines[key].add if add else self._lines[key].remove)(entry)
        if rung is not _LEAVING or occupant.tier is Tier.SPOT or occupant.standing:
            counted = rung
            if rung is _LEAVING:
                counted = Rung(occupant.tier is Tier.SPOT, TOP_LEVEL if occupant.standing else 0)
            self._counts[counted] = self._counts.get(counted, 0) + (1 if add else -1)
            if not self._counts[counted]:
                del self._counts[counted]

    def has_any_for(self, asker: Rung) -> bool:
        """Work that is leaving counts if it could have been preempted, since others may share in its chips."""
        return any(map(asker.may_preempt, self._counts))

    def cheapest(self, asker: Rung, occupants: dict[str, Resource], now: Millis) -> Iterator[Resource]:
        open_lines = (line for (rung, *_), line in self._lines.items() if asker.may_preempt(rung))
        lines = [(occupants[name] for _, name in line) for line in open_lines]
        return heapq.merge(*lines, key=lambda occupant: (cost_of(occupant, now), occupant.name))
