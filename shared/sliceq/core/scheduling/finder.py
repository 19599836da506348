"""Finds a placement for a shape: now, or on a pool that is imagined emptier."""

from functools import cached_property

from sliceq.core.scheduling.capacity import Capacity
from sliceq.core.scheduling.census import Census
from sliceq.core.scheduling.demand import Demand
from sliceq.core.scheduling.gang import GangSearch
from sliceq.core.scheduling.judge import Judge, Outlook
from sliceq.core.scheduling.layout import HostSet, Layout
from sliceq.core.scheduling.packing import Packing, pack
from sliceq.core.windows import alternatives

_VERDICTS_KEPT = 4096


class Finder:
    def __init__(self, layout: Layout, capacity: Capacity, census: Census) -> None:
        self._layout = layout
        self._capacity = capacity
        self._census = census
        self._verdicts: dict[tuple[Demand, HostSet, Outlook], bool] = {}

    @cached_property
    def _empty(self) -> Capacity:
        return Capacity(self._layout)

    def now(self, demand: Demand, allowed: HostSet) -> Packing | None:
        return self.on(self._capacity, demand, allowed, Outlook.NOW)

    def once_emptied(self, demand: Demand, allowed: HostSet) -> Packing | None:
        return self.on(self._empty, demand, allowed, Outlook.EMPTIED)

    def could_once_emptied(self, demand: Demand, allowed: HostSet) -> bool:
        return self._verdict(demand, allowed, Outlook.EMPTIED)

    def could_ever(self, demand: Demand, allowed: HostSet) -> bool:
        return self._verdict(demand.relaxed() if demand.constraint else demand, allowed, Outlook.EVER)

    def forget_verdicts(self) -> None:
        """Tags have moved."""
        self._verdicts.clear()

    def _verdict(self, demand: Demand, allowed: HostSet, outlook: Outlook) -> bool:
        key = demand, allowed, outlook
        if key not in self._verdicts:
            if len(self._verdicts) == _VERDICTS_KEPT:
                self._verdicts.clear()
            self._verdicts[key] = self.on(self._empty, demand, allowed, outlook) is not None
        return self._verdicts[key]

    def on(self, capacity: Capacity, demand: Demand, allowed: HostSet, outlook: Outlook) -> Packing | None:
        packing = pack(capacity, demand.sizes, allowed)
        if packing is None or demand.constraint is None:
            return packing
        for constraint in alternatives(demand.constraint, demand.steps):
            judge = Judge(constraint, demand, self._layout, self._census, outlook)
            if judge.counts_own_members:
                packing = GangSearch(capacity, demand.sizes, allowed, judge).run()
            else:
                packing = pack(capacity, demand.sizes, allowed & judge.passing())
            if packing:
                break
        return packing
