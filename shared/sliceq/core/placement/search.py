"""Finds a placement for a shape: now, or on a pool that is imagined emptier."""

from functools import cached_property

from sliceq.core.index.capacity import Capacity
from sliceq.core.index.layout import HostSet, Layout
from sliceq.core.index.shape import Shape, tests_of_others
from sliceq.core.index.tags import TagCounts
from sliceq.core.placement.constraint_filter import ConstraintFilter, OtherTags
from sliceq.core.placement.gang import GangSearch
from sliceq.core.placement.packing import Packing, pack
from sliceq.core.state.windows import alternatives

SPARE_STEPS = 2000
"""For the loosest constraint that is open; the preferred ones share as many again."""

_VERDICTS_KEPT = 4096


class Finder:
    def __init__(self, layout: Layout, capacity: Capacity, tag_counts: TagCounts) -> None:
        self._layout = layout
        self._capacity = capacity
        self._tag_counts = tag_counts
        self._verdicts: dict[tuple[Shape, HostSet, OtherTags], bool] = {}
        self._verdicts_on_tags: dict[tuple[Shape, HostSet, OtherTags], bool] = {}

    @cached_property
    def _empty(self) -> Capacity:
        return Capacity(self._layout)

    def now(self, shape: Shape, allowed: HostSet) -> Packing | None:
        return self.on(self._capacity, shape, allowed, OtherTags.NOW)

    def once_emptied(self, shape: Shape, allowed: HostSet) -> Packing | None:
        return self.on(self._empty, shape, allowed, OtherTags.EMPTIED)

    def could_once_emptied(self, shape: Shape, allowed: HostSet) -> bool:
        return self._verdict(shape, allowed, OtherTags.EMPTIED)

    def could_ever(self, shape: Shape, allowed: HostSet) -> bool:
        return self._verdict(shape.relaxed() if shape.constraint else shape, allowed, OtherTags.EVER)

    def forget_verdicts(self) -> None:
        """Tags have moved."""
        self._verdicts_on_tags.clear()

    def _verdict(self, shape: Shape, allowed: HostSet, other_tags: OtherTags) -> bool:
        key = shape, allowed, other_tags
        verdicts = self._verdicts_on_tags if tests_of_others(shape.constraint) else self._verdicts
        if (verdict := verdicts.get(key)) is None:
            if len(verdicts) == _VERDICTS_KEPT:
                verdicts.clear()
            verdict = verdicts[key] = self.on(self._empty, shape, allowed, other_tags) is not None
        return verdict

    def on(self, capacity: Capacity, shape: Shape, allowed: HostSet, other_tags: OtherTags) -> Packing | None:
        packing = pack(capacity, shape.sizes, allowed)
        if packing is None or shape.constraint is None:
            return packing
        constraints = alternatives(shape.constraint, shape.steps)
        for constraint in constraints:
            filter_ = ConstraintFilter(constraint, shape, self._layout, self._tag_counts, other_tags)
            if filter_.counts_own_members:
                steps = SPARE_STEPS if constraint is constraints[-1] else SPARE_STEPS // (len(constraints) - 1)
                packing = GangSearch(capacity, shape.sizes, allowed, filter_).run(steps)
            else:
                packing = pack(capacity, shape.sizes, allowed & filter_.passing())
            if packing:
                break
        return packing
