"""Which events are news to someone. Only a request's first event says who wants to know, so that is remembered."""

from typing import Protocol

import msgspec

from sliceq.model.causes import Cause
from sliceq.model.events import Event, StateChanged
from sliceq.model.jobs import Outcome, OutcomeStatus
from sliceq.model.lifecycle import OVER, Reason, State
from sliceq.model.notify import Notify, Occasion
from sliceq.model.resource import hosts_in
from sliceq.model.times import Millis

_FAILURES_NAMED = 10
_BY_ITS_OWN_WISH = (Cause.RETRY, Cause.REQUEUED)
_NO_FAILURE = (OutcomeStatus.SUCCEEDED, Reason.RELEASED)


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
    hosts: list[str] = []
    active_since: Millis | None = None
    ran: Millis = 0
    is_retrying: bool = False
    tally: Tally | None = None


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


def news_in(event: Event, memory: Memory) -> Notice | None:
    fact = event.data
    assert isinstance(fact, StateChanged)
    if fact.source is None:
        _begin(event, fact, memory)
        return None
    occasion = _occasion(fact)
    if not (occasion or fact.to in (State.PROVISIONING, State.SUSPENDING)):
        return None
    array = memory.array_of(fact.uid)
    if (followed := memory.followed(key := array or fact.uid)) is None:
        return None
    is_news = _note_task(followed, event, fact) if array else _note_request(followed, event, fact)
    if occasion is Occasion.END:
        memory.forget(fact.uid)
    if occasion is Occasion.END and is_news:
        memory.forget(key)
    else:
        memory.follow(key, followed)
    return _notice(followed, event, fact, occasion) if occasion and is_news and occasion in followed.notify.on else None


def _begin(event: Event, fact: StateChanged, memory: Memory) -> None:
    assert fact.spec is not None
    if (notify := fact.spec.notify) is None:
        return
    if (task := fact.spec.task) is None:
        memory.follow(fact.uid, Followed(event.subject, fact.owner, notify, event.time))
        return
    array = memory.followed(task.array) or Followed(task.array, fact.owner, notify, event.time, tally=Tally())
    assert array.tally is not None
    array.tally.tasks += 1  # all are made before any can end
    memory.follow(task.array, array)
    memory.follow_task(fact.uid, task.array)


def _occasion(fact: StateChanged) -> Occasion | None:
    if fact.to is State.ACTIVE:
        return Occasion.START
    if fact.to is State.SUSPENDING and fact.reason is Reason.PREEMPTED and fact.cause not in _BY_ITS_OWN_WISH:
        return Occasion.PREEMPT
    return Occasion.END if fact.to in OVER and fact.source not in OVER else None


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
    """Says whether it is news: the array's first start, first preemption or last end."""
    tally, occasion = array.tally, _occasion(fact)
    assert tally is not None
    if occasion is Occasion.START and array.active_since is None:
        array.active_since = event.time
        return True
    if occasion is Occasion.PREEMPT:
        tally.preemptions += 1
        return tally.preemptions == 1
    if occasion is Occasion.END:
        how = str(fact.outcome.status if fact.outcome else fact.reason)
        tally.ended[how] = tally.ended.get(how, 0) + 1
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
        hosts=followed.hosts,
        ran_millis=followed.ran or None,
        reason=fact.reason,
        cause=fact.cause,
        outcome=fact.outcome,
        error=fact.error.message if fact.error else None,
        deadline=fact.deadline,
        ends_at=fact.ends_at,
    )
