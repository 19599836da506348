"""The waiting requests that count opportunities, grouped so that a pass need not go through them."""

from sortedcontainers import SortedList

from sliceq.core.index.line import Line, Rank, rank_of
from sliceq.core.index.shape import Shape
from sliceq.core.index.shares import Share
from sliceq.core.state.windows import misses_left
from sliceq.model.resource import Resource, waiting_of


class OpportunityGroup:
    """One share's requests that would have one shape without their windows. An opportunity is for all of them."""

    def __init__(self) -> None:
        self.by_counter: dict[str, SortedList[tuple[int, Rank]]] = {}
        """Each with the count at which a window of its own is used up."""
        self.alone: set[Rank] = set()
        """Those that keep their own count."""
        self.offer_due: set[Rank] = set()
        """Those of `alone` for which the next pass counts."""


class OpportunityGroups:
    """The owner of a hold is in none, since it has hosts that the others may not use."""

    def __init__(self) -> None:
        self._groups: dict[tuple[Share, Shape], OpportunityGroup] = {}
        self._of_counter: dict[str, OpportunityGroup] = {}

    def of(self, line: Line) -> OpportunityGroup | None:
        return self._groups.get((line.share, line.shape.relaxed)) if line.shape.relaxed else None

    def first_on(self, counter: str) -> str | None:
        group = self._of_counter.get(counter)
        return group.by_counter[counter][0][1].name if group else None

    def add(self, resource: Resource, line: Line) -> None:
        if line.shape.relaxed is None:
            return
        group, rank = self._groups.setdefault((line.share, line.shape.relaxed), OpportunityGroup()), rank_of(resource)
        if share := waiting_of(resource).shared_misses:
            if share.counter not in group.by_counter:
                group.by_counter[share.counter], self._of_counter[share.counter] = SortedList(), group
            group.by_counter[share.counter].add((share.joined_at + misses_left(resource), rank))
        else:
            group.alone.add(rank)
            if waiting_of(resource).next_offer is None:
                group.offer_due.add(rank)

    def remove(self, resource: Resource, line: Line) -> None:
        if line.shape.relaxed is None:
            return
        group, rank = self._groups[line.share, line.shape.relaxed], rank_of(resource)
        group.alone.discard(rank)
        group.offer_due.discard(rank)
        if share := waiting_of(resource).shared_misses:
            group.by_counter[share.counter].remove((share.joined_at + misses_left(resource), rank))
            if not group.by_counter[share.counter]:
                del group.by_counter[share.counter], self._of_counter[share.counter]
        if not (group.alone or group.by_counter):
            del self._groups[line.share, line.shape.relaxed]
