"""Which events make a notice. Only a request's first event says who wants to know, so that is remembered."""

from collections.abc import Iterator
from typing import Protocol

import msgspec

from sliceq.model.causes import Cause, is_preemption
from sliceq.model.events import AlternativeChosen, Event, StateChanged, Updated
from sliceq.model.jobs import Outcome, OutcomeStatus, count_of
from sliceq.model.lifecycle import OVER, Reason, State
from sliceq.model.notify import PERCENT_OF_LIMIT, Notify, Occasion
from sliceq.model.resource import hosts_in
from sliceq.model.times import Millis, from_rfc3339, to_rfc3339

_FAILURES_NAMED = 10
_NO_FAILURE = (OutcomeStatus.SUCCEEDED, OutcomeStatus.CANCELLED, Reason.RELEASED, Reason.DELETED)
_KINDS_OF_END = {Occasion.FAIL, Occasion.TIME_LIMIT, Occasion.INVALID_DEPEND}


class Tally(msgspec.Struct, rename="camel"):
    """An array's tasks so far."""

    tasks: int = 0
    ended: dict[str, int] = {}
    """By outcome, or by reason if they have no job."""
    preemptions: int = 0
    first_failures: list[str] = []


class Followed(msgspec.Struct, omit_defaults=True):
    """A request or an array whose owner wants news of it. It is stored."""

    name: str
    owner: str | None
    notify: Notify
    arrival: Millis
    queue: str | None = None
    hosts: list[str] = []
    active_since: Millis | None = None
    ran: Millis = 0
    is_retrying: bool = False
    tally: Tally | None = None
    happened: set[Occasion] = set()
    """To any task of an array."""


class Run(msgspec.Struct, omit_defaults=True):
    """A running attempt whose owner wants to be warned as it nears its limit. It is stored."""

    uid: str
    key: str
    """Of its `Followed`, which may be its array."""
    attempt: int | None
    since: Millis
    ends_at: Millis | None
    warnings: list[Occasion]
    """Those still to come, in order."""

    @property
    def due(self) -> Millis | None:
        if self.ends_at is None or not self.warnings:
            return None
        return self.since + (self.ends_at - self.since) * PERCENT_OF_LIMIT[self.warnings[0]] // 100


class Notice(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, rename="camel"):
    """It is stored until it is delivered. All but `notify`, `id` and `time` is the `data` of its CloudEvent."""

    id: str
    """That of the event which gave rise to it."""
    time: Millis
    notify: Notify
    occasion: Occasion
    name: str
    owner: str | None = None
    attempt: int | None = None
    queue: str | None = None
    hosts: list[str] = []
    waited_millis: Millis | None = None
    ran_millis: Millis | None = None
    reason: Reason | None = None
    cause: str | None = None
    outcome: Outcome | None = None
    error: str | None = None
    preemptor: str | None = None
    deadline: str | None = None
    ends_at: str | None = None
    array: Tally | None = None


class Memory(Protocol):
    """A request is under its `uid`, and an array under its name."""

    def followed(self, key: str) -> Followed | None: ...
    def array_of(self, uid: str) -> str | None: ...
    def follow(self, key: str, followed: Followed) -> None: ...
    def follow_task(self, uid: str, array: str) -> None: ...
    def forget(self, key: str) -> None: ...
    def run(self, uid: str) -> Run | None: ...
    def run_due(self, now: Millis) -> Run | None: ...
    def keep_run(self, run: Run) -> None: ...
    def forget_run(self, uid: str) -> None: ...


def notices_in(event: Event, memory: Memory) -> Notice | None:
    fact = event.data
    if isinstance(fact, Updated | AlternativeChosen):
        _note_change(fact, memory)
    if not isinstance(fact, StateChanged):
        return None
    if fact.source is None:
        _begin(event, fact, memory)
        return None
    occasion = _occasion(fact)
    if not (occasion or fact.to in (State.PROVISIONING, State.SUSPENDING)):
        return None
    array = memory.array_of(fact.uid)
    if (followed := memory.followed(key := array or fact.uid)) is None:
        return None
    _note_run(followed, key, event, fact, memory)
    is_news = _note_task(followed, event, fact) if array else _note_request(followed, event, fact)
    if occasion is Occasion.END:
        memory.forget(fact.uid)
    if occasion is Occasion.END and is_news:
        memory.forget(key)
    else:
        memory.follow(key, followed)
    if occasion is None or not is_news:
        return None
    kinds = {occasion}
    if occasion is Occasion.END:
        kinds |= followed.happened & _KINDS_OF_END if array else _kinds_of_end(fact)
    return None if kinds.isdisjoint(followed.notify.on) else _notice(followed, event, fact, occasion)


def warnings_due(now: Millis, memory: Memory) -> Iterator[Notice]:
    """No event marks a part of a run limit. Call it only once the log is read to its end, or the run may be over."""
    while run := memory.run_due(now):
        due, occasion, followed = run.due, run.warnings.pop(0), memory.followed(run.key)
        assert due is not None
        assert followed is not None
        memory.keep_run(run)
        if occasion in followed.happened:
            continue
        if followed.tally:
            followed.happened.add(occasion)
            memory.follow(run.key, followed)
        yield Notice(
            id=f"{run.uid}/{run.attempt}/{occasion}",
            time=due,
            notify=followed.notify,
            occasion=occasion,
            name=followed.name,
            owner=followed.owner,
            attempt=run.attempt,
            queue=followed.queue,
            hosts=followed.hosts,
            ends_at=to_rfc3339(run.ends_at) if run.ends_at else None,
            array=followed.tally,
        )


def _end_of_run(fact: StateChanged | Updated) -> Millis | None:
    return from_rfc3339(fact.ends_at) if fact.ends_at else None


def _note_change(fact: Updated | AlternativeChosen, memory: Memory) -> None:
    if isinstance(fact, Updated) and (run := memory.run(fact.uid)):
        memory.keep_run(msgspec.structs.replace(run, ends_at=_end_of_run(fact)))
    if fact.spec and (followed := memory.followed(fact.uid)):
        memory.follow(fact.uid, msgspec.structs.replace(followed, queue=fact.spec.queue))


def _note_run(followed: Followed, key: str, event: Event, fact: StateChanged, memory: Memory) -> None:
    warnings = [each for each in PERCENT_OF_LIMIT if each in followed.notify.on]
    if warnings and fact.to is State.ACTIVE:
        memory.keep_run(Run(fact.uid, key, fact.attempt, event.time, _end_of_run(fact), warnings))
    elif warnings:
        memory.forget_run(fact.uid)


def _begin(event: Event, fact: StateChanged, memory: Memory) -> None:
    assert fact.spec is not None
    if (notify := fact.spec.notify) is None or fact.to in OVER:  # a task that has ended may still get its own record
        return
    if (task := fact.spec.task) is None or Occasion.ARRAY_TASKS in notify.on:
        arrival = fact.spec.arrival if fact.split_from else event.time
        memory.follow(fact.uid, Followed(event.subject, fact.owner, notify, arrival, fact.spec.queue))
        return
    if not fact.split_from:
        array = memory.followed(task.array) or Followed(task.array, fact.owner, notify, event.time, tally=Tally())
        assert array.tally is not None
        array.tally.tasks += count_of(fact.rest)  # all are made before any can end
        memory.follow(task.array, array)
    memory.follow_task(fact.uid, task.array)


def _occasion(fact: StateChanged) -> Occasion | None:
    if fact.to is State.ACTIVE:
        return Occasion.START
    if fact.to is State.SUSPENDING and is_preemption(fact.reason, fact.cause):
        return Occasion.PREEMPT
    if fact.source is State.SUSPENDING and fact.to is State.WAITING_FOR_RESOURCES:
        return Occasion.REQUEUE
    return Occasion.END if fact.to in OVER and fact.source not in OVER else None


def _kinds_of_end(fact: StateChanged) -> set[Occasion]:
    """As in Slurm, work that was cancelled has not failed, nor has work whose dependency can never be met."""
    if fact.cause == Cause.DEPENDENCY:
        return {Occasion.INVALID_DEPEND}
    if _ending(fact) in _NO_FAILURE:
        return set()
    has_reached_its_limit = fact.reason is Reason.RUN_TIME_OVER and fact.cause != Cause.IDLE
    return {Occasion.FAIL, Occasion.TIME_LIMIT} if has_reached_its_limit else {Occasion.FAIL}


def _ending(fact: StateChanged) -> str:
    return str(fact.outcome.status if fact.outcome else fact.reason)


def _note_request(request: Followed, event: Event, fact: StateChanged) -> bool:
    """Says whether it is news. A job that fails and is tried again by itself does not start anew each time."""
    if fact.to is State.PROVISIONING:
        request.hosts = hosts_in(fact.placement)
    elif fact.to is State.ACTIVE:
        request.active_since = event.time
        return not request.is_retrying
    elif fact.to is State.SUSPENDING:
        request.ran += event.time - (request.active_since or event.time)
        request.is_retrying = fact.cause == Cause.RETRY and (request.active_since is not None or request.is_retrying)
        request.active_since = None
    return True


def _note_task(array: Followed, event: Event, fact: StateChanged) -> bool:
    """Says whether it is news: the array's first start, preemption or requeue, or its last end."""
    tally, occasion = array.tally, _occasion(fact)
    assert tally is not None
    if occasion is Occasion.START and array.active_since is None:
        array.active_since = event.time
        return True
    if occasion is Occasion.PREEMPT:
        tally.preemptions += 1
        return tally.preemptions == 1
    if occasion is Occasion.REQUEUE and occasion not in array.happened:
        array.happened.add(occasion)
        return True
    if occasion is Occasion.END:
        array.happened |= _kinds_of_end(fact)
        how = _ending(fact)
        tally.ended[how] = tally.ended.get(how, 0) + count_of(fact.rest)
        if how not in _NO_FAILURE and len(tally.first_failures) < _FAILURES_NAMED:
            tally.first_failures.append(event.subject.rpartition("/")[2])
        return sum(tally.ended.values()) == tally.tasks
    return False


def _notice(followed: Followed, event: Event, fact: StateChanged, occasion: Occasion) -> Notice:
    is_first_start = occasion is Occasion.START and not followed.ran
    notice = Notice(
        id=f"{event.location}/{fact.seq}",
        time=event.time,
        notify=followed.notify,
        occasion=occasion,
        name=followed.name,
        owner=followed.owner,
        waited_millis=event.time - followed.arrival if is_first_start else None,
        preemptor=fact.preemptor,
        array=followed.tally,
    )
    if followed.tally:
        return notice
    return msgspec.structs.replace(
        notice,
        attempt=fact.attempt,
        queue=followed.queue,
        hosts=followed.hosts,
        ran_millis=followed.ran or None,
        reason=fact.reason,
        cause=fact.cause,
        outcome=fact.outcome,
        error=fact.error.message if fact.error else None,
        deadline=fact.deadline,
        ends_at=fact.ends_at,
    )
