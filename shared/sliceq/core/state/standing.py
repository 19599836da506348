"""Turns, and the least run time: how a request's standing follows from how long it has run and waited.

Service is put into levels that are four times apart, as in Tiresias, so that work of like service never swaps.
A waiting request counts its own twice over, so it takes a turn only from work that has had at least twice as much.
"""

from msgspec.structs import replace

from sliceq.core.state.timing import takes_turns
from sliceq.model.fleet import Pool
from sliceq.model.lifecycle import OVER, QUEUED, State
from sliceq.model.resource import Resource, Tier, TurnStanding
from sliceq.model.times import Millis, from_seconds

TOP_LEVEL = 5
_LEVELS_APART = 4
_MUCH_LESS = 2
_TURNS_TO_FORGIVE = 12
"""Each time that a request has waited this many turns, its service falls by a level."""
_FORGIVEN_TO_LOWER_THE_TOP = 2


def standing_on_entering(resource: Resource, to: State, pool: Pool, now: Millis) -> TurnStanding | None:
    """`resource` is still in the state that it leaves."""
    return None if to in OVER else _standing(resource, to, now, _settled(resource, pool, now), pool, now)


def standing_now(resource: Resource, pool: Pool, now: Millis) -> TurnStanding | None:
    return _standing(resource, resource.state, resource.since, _on_entering(resource), pool, now)


def _on_entering(resource: Resource) -> TurnStanding:
    return replace(resource.standing or TurnStanding(), level=0, protected=False, until=None)


def _settled(resource: Resource, pool: Pool, now: Millis) -> TurnStanding:
    earlier, lapse = _on_entering(resource), now - resource.since
    if not takes_turns(resource.spec, pool):
        return TurnStanding()
    if resource.state in QUEUED:
        return _after_waiting(earlier, lapse, pool)
    service = earlier.service + lapse if resource.state is State.ACTIVE else earlier.service
    return replace(earlier, service=min(service, _start_of(_top_level(earlier), pool)))


def _after_waiting(earlier: TurnStanding, lapse: Millis, pool: Pool) -> TurnStanding:
    steps, waited = divmod(earlier.waited + lapse, _TURNS_TO_FORGIVE * _turn(pool))
    service = earlier.service // _LEVELS_APART ** min(steps, 2 * TOP_LEVEL)
    return TurnStanding(service, waited, earlier.forgiven + steps) if earlier.service else earlier


def _standing(
    resource: Resource, state: State, since: Millis, before: TurnStanding, pool: Pool, now: Millis
) -> TurnStanding | None:
    if not takes_turns(resource.spec, pool):
        standing = TurnStanding()
    elif state in QUEUED:
        standing = _while_waiting(before, since, pool, now)
    else:
        standing = _while_running(before, since, pool, now) if state is State.ACTIVE else before
    safe_until = since + from_seconds(pool.min_run_seconds)
    if pool.min_run_seconds and (resource.spec.tier is Tier.SPOT or resource.spec.borrow):
        if state is State.PROVISIONING:
            return replace(standing, protected=True)
        if state is State.ACTIVE and now < safe_until:
            return replace(standing, protected=True, until=safe_until)
    return None if standing == TurnStanding() else standing


def _while_waiting(before: TurnStanding, since: Millis, pool: Pool, now: Millis) -> TurnStanding:
    so_far = _after_waiting(before, now - since, pool)
    level = _level_of(_MUCH_LESS * so_far.service, pool)
    return replace(before, level=level, until=now + _TURNS_TO_FORGIVE * _turn(pool) - so_far.waited if level else None)


def _while_running(before: TurnStanding, since: Millis, pool: Pool, now: Millis) -> TurnStanding:
    turn_ends = since + max(_turn(pool), from_seconds(pool.min_run_seconds))
    if now < turn_ends:
        return replace(before, until=turn_ends)
    service = before.service + now - since
    level = min(_level_of(service, pool), top := _top_level(before))
    return replace(before, level=level, until=now + _start_of(level + 1, pool) - service if level < top else None)


def _top_level(standing: TurnStanding) -> int:
    """So that the longest work does not do all of the waiting."""
    return max(1, TOP_LEVEL - standing.forgiven // _FORGIVEN_TO_LOWER_THE_TOP)


def _turn(pool: Pool) -> Millis:
    return from_seconds(pool.turn_seconds or 0)


def _start_of(level: int, pool: Pool) -> Millis:
    return _turn(pool) * int(_LEVELS_APART ** (level - 1))


def _level_of(service: Millis, pool: Pool) -> int:
    return sum(service >= _start_of(level, pool) for level in range(1, TOP_LEVEL + 1))
