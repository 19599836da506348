"""The story of each attempt, from a request's history and what its record remembers."""

from itertools import pairwise

from sliceq.model.agents import RanOn
from sliceq.model.lifecycle import ALLOCATED, QUEUED, State
from sliceq.model.resource import Resource, Step, hosts_in
from sliceq.parsing.hostlists import abridged
from sliceq_status.console.board import Json


def attempts(resource: Resource) -> list[Json]:
    """Those whose start is still in its history, oldest first."""
    history = resource.history
    starts = [index for index, step in enumerate(history) if step.state is State.PROVISIONING]
    # A record of the first format knows only where it runs now.
    known = {resource.attempt: RanOn(resource.attempt, tuple(hosts_in(resource.placement)))}
    known |= {each.attempt: each for each in resource.ran_on}
    numbered = enumerate(pairwise([*starts, len(history)]), resource.attempt - len(starts) + 1)
    return [_attempt(history[start:end], known.get(number, RanOn(number, ()))) for number, (start, end) in numbered]


def _attempt(steps: tuple[Step, ...], ran_on: RanOn) -> Json:
    last = next((step for step in steps if step.state not in ALLOCATED), None)
    ending = next((step for step in steps if step.state is State.SUSPENDING), last)
    return {
        "number": ran_on.attempt,
        "hosts": abridged(ran_on.hosts),
        "hostCount": len(ran_on.hosts),
        "from": steps[0].time,
        "until": last and last.time,
        "reason": ending and ending.reason,
        "cause": ending and ending.cause,
        "actor": ending and ending.actor,
        "preemptor": ran_on.preemptor,
        "lost": ran_on.lost,
        "exitCode": ran_on.exit_code,
        "signal": ran_on.signal,
        "requeued": last is not None and last.state in QUEUED,
    }
