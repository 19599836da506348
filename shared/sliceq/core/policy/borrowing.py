"""A borrower becomes safe where it stands once its quota has room."""

from sliceq.core.index.pool import PoolIndex
from sliceq.core.lifecycle.decision import Decision
from sliceq.core.policy.promises import latest_end
from sliceq.core.policy.scheduler import Scheduler
from sliceq.core.state.timing import known_end
from sliceq.model.events import StoppedBorrowing
from sliceq.model.lifecycle import RUNNING


def make_safe(decision: Decision, scheduler: Scheduler, pool: PoolIndex) -> None:
    """The oldest first, unless the room is owed to one that waits, or it would then break a promise."""
    resources = decision.location.resources
    borrowers = [resources[name] for names in pool.borrowers.values() for name in names]
    for borrower in sorted(filter(scheduler.quota.has_room_for_borrower, borrowers), key=lambda each: each.first_seq):
        if borrower.state in RUNNING and scheduler.quota.has_room_for_borrower(borrower):
            promise, end = latest_end(scheduler, borrower.with_borrowing(False)), known_end(borrower, pool.config)
            if promise is None or (end is not None and end <= promise.time):
                decision.note(borrower, StoppedBorrowing(borrower.uid))
