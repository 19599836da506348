"""Within a share, age keeps a low priority from starving. It never lets one share pass another."""

from sliceq.core.index.backlog import stage_of
from sliceq.core.index.line import rank_of
from sliceq.core.index.shape import shape_of
from sliceq.core.index.shares import ranked_together
from sliceq.core.lifecycle import tasks
from sliceq.core.lifecycle.decision import Decision
from sliceq.model.events import Passed
from sliceq.model.resource import Resource


def note_who_is_passed(decision: Decision, starting: Resource) -> None:
    """The oldest of lower priority, if it is older. Once that has happened often enough, it goes first.

    All that start at one instant pass it once.
    """
    pool, priority = decision.location.pools[starting.spec.pool], starting.spec.priority
    if priority <= min(pool.backlog.priorities, default=priority):
        return
    share, stage = ranked_together(pool.shares.of(starting)), stage_of(shape_of(starting))
    if share in decision.shares_that_passed:
        return
    lines = (line for line in pool.backlog.lines_under(share) if stage_of(line.shape) == stage)
    oldest = min(filter(None, (line.oldest_below(priority) for line in lines)), key=lambda rank: rank.age, default=None)
    if oldest and oldest.age < rank_of(starting).age:
        decision.shares_that_passed.add(share)
        resource = tasks.keep_only(decision, decision.location.resources[oldest.name])
        decision.note(resource, Passed(resource.uid))
