"""When the passing of time alone may change a verdict, so that a pool needs a pass although nothing has happened."""

from collections.abc import Iterator
from itertools import islice

from sliceq.core.policy.scheduler import Scheduler
from sliceq.model.times import HOUR, Millis, from_seconds

_LOOKS_IN_A_TURN = 4
_HALF_LIVES_TO_SETTLE = 10


def next_look(scheduler: Scheduler) -> Millis | None:
    """After a pass by this scheduler."""
    return min([*_as_holds_age(scheduler), *_as_use_changes(scheduler)], default=None)


def _as_holds_age(scheduler: Scheduler) -> Iterator[Millis]:
    """A hold whose start is unknown comes to serve the next longest limit that waits."""
    pool, limits = scheduler.pool, scheduler.limits
    if not (pool.hold_scopes and pool.backlog.limits and pool.config.lend_seconds and pool.config.backfill):
        return
    with_room = pool.layout.everything if pool.layout.counts_more_than_chips else pool.capacity.with_room(1)
    for name, scope in pool.hold_scopes.items():
        if pool.holds_of(scope.owner.tier)[name] & with_room and limits.hold_start(name) is None:
            longer = pool.backlog.limits.irange(limits.lending_time(name) + 1)
            yield from (scheduler.location.resources[name].since + limit for limit in islice(longer, 1))


def _as_use_changes(scheduler: Scheduler) -> Iterator[Millis]:
    """The longer nothing happens, the less often it looks. In the end, use no longer changes."""
    if scheduler.standings.has_decided_a_verdict:
        location, turn = scheduler.location, from_seconds(scheduler.pool.config.turn_seconds or 0) or HOUR
        quiet = scheduler.now - location.time
        if quiet < max(turn, _HALF_LIVES_TO_SETTLE * location.half_life):
            yield scheduler.now + max(turn, quiet) // _LOOKS_IN_A_TURN + 1
