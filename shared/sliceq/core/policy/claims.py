"""When a preemptor starts on the chips that it has claimed, and when its claim is void."""

from sliceq.core.index.layout import HostSet, host_set
from sliceq.core.index.location import Location
from sliceq.core.index.needs import Pick
from sliceq.core.index.pool import PoolIndex
from sliceq.core.index.shape import Shape
from sliceq.core.placement.result import Packing, packing_of
from sliceq.core.placement.search import Search
from sliceq.core.policy.limits import HostLimits
from sliceq.core.policy.quota import Quota
from sliceq.core.policy.verdicts import Start, Wait, Withdraw
from sliceq.model.lifecycle import State
from sliceq.model.resource import Resource
from sliceq.model.waiting import WaitReason

_EARLY_STARTERS = 8
"""While there are no more preemptors than this, each also takes other chips that come free before its own."""


class ClaimRules:
    def __init__(self, location: Location, pool: PoolIndex, limits: HostLimits, quota: Quota, search: Search) -> None:
        self._resources = location.resources
        self._pool = pool
        self._limits = limits
        self._quota = quota
        self._search = search
        self.may_start_early = len(pool.claims.claimants) <= _EARLY_STARTERS

    def judge(self, claimant: Resource, shape: Shape) -> Start | Withdraw | Wait:
        claim = claimant.claim
        assert claim is not None
        picks = self._pool.picks_of(claimant)
        claimed = host_set(pick.host for pick in picks)
        victims = filter(None, map(self._resources.get, claim.victims))
        leaving = [victim for victim in victims if victim.state is State.SUSPENDING and victim.since <= claim.time]
        if claimed & ~self._limits.open_hosts(claimant, shape) or not self._quota.has_room_without(claimant, leaving):
            return Withdraw()
        if not self._quota.has_room_without(claimant, []):
            return Wait(WaitReason.PREEMPTING)
        is_due = not leaving
        if is_due and not shape.constraints and self._is_clear(picks):
            return Start(packing_of(claimant.spec, claim.placement, picks))
        if (is_due or self.may_start_early) and (packing := self._search_again(claimant, shape, claimed)):
            return Start(packing)
        return Withdraw() if is_due else Wait(WaitReason.PREEMPTING)

    def _is_clear(self, picks: list[Pick]) -> bool:
        """A claim may have more victims than it names, a chip may have been drained since, and a host have shrunk."""
        occupancy, rooms = self._pool.occupancy, {}
        for pick in picks:
            if (host := pick.host) not in rooms:
                holders = (each for each in occupancy.on(host) if each.placement)
                rooms[host] = self._pool.capacity.rooms[host].with_only(
                    own for each in holders for own in occupancy.picks_of(each, host)
                )
            room = rooms[host]
            strangers = any(each.project != pick.need.project for each in room.sharers_of(pick.chips))
            if pick.chips & room.drained or not room.has_left(pick) or (strangers and not room.mixes_projects):
                return False
            room.add(pick)
            if min(room.cores_for(pick.need), room.spare_memory) < 0:
                return False
        return True

    def _search_again(self, claimant: Resource, shape: Shape, claimed: HostSet) -> Packing | None:
        """With its claimed chips counted as free. Tags may have moved since, so a constraint is judged afresh."""
        allowed = claimed | self._limits.to_start(claimant, shape).allowed
        with self._pool.without_claim_of(claimant):
            return self._search.now(shape, claimed).packing or self._search.now(shape, allowed).packing
