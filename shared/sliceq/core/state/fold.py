"""State is a fold of events. This is the one door through which it changes."""

from typing import assert_never

from msgspec.structs import replace

from sliceq.core.state import clock, past_attempts, progress, restores, usage
from sliceq.core.state.location_state import LocationState
from sliceq.core.state.notes import amended, noted
from sliceq.core.state.opportunities import leave_counter
from sliceq.model import formats, limits
from sliceq.model.agents import DrainedChips, machine_of
from sliceq.model.arrays import Array
from sliceq.model.causes import Cause
from sliceq.model.events import (
    Acknowledged,
    AgentChanged,
    AlternativeChosen,
    ArrayCreated,
    Checkpointed,
    ChipsChanged,
    ClockSetBack,
    Deleted,
    DependenciesChanged,
    Event,
    Fact,
    FleetApplied,
    FormatRaised,
    HostChanged,
    NodeUpdated,
    OfferDue,
    OpportunityMissed,
    Receipt,
    Refusal,
    ReservationsChanged,
    Restored,
    SignInChanged,
    StateChanged,
    StoppedBorrowing,
    Updated,
    WorkReported,
)
from sliceq.model.fleet import AgentDriver, Fleet, HostState, HostStatus
from sliceq.model.lifecycle import ALLOCATED, OVER, QUEUED, TRANSITIONS, Initiator, Reason, State
from sliceq.model.names import split_name
from sliceq.model.records import Answer, SignIn, answer_id
from sliceq.model.resource import JUST_WAITING, Action, Attempt, Order, Resource, Step, Waiting, attempt_of, waiting_of
from sliceq.model.times import Millis, from_rfc3339

_HALF_LIVES_KEPT = 10

_LocationFact = (
    FleetApplied
    | HostChanged
    | AgentChanged
    | ChipsChanged
    | FormatRaised
    | ReservationsChanged
    | SignInChanged
    | ClockSetBack
    | Restored
)


class BrokenLog(Exception):
    """The event cannot follow those before it."""


def fold(location: LocationState, event: Event) -> None:
    fact = event.data
    if fact.seq != location.seq + 1 and not _is_a_restore(location, fact):
        raise BrokenLog(f"seq {fact.seq} cannot follow seq {location.seq}")
    if event.time < location.time and not isinstance(fact, ClockSetBack):
        raise BrokenLog("its time is before that of the event before it")
    location.seq, location.time = fact.seq or 0, event.time
    _change_subject(location, event)
    while location.answers and (expired := location.answer_expiries.due(event.time)):
        location.put_answer(expired, None)
    while location.unused_since.first and (
        faded := location.unused_since.due(event.time - _HALF_LIVES_KEPT * location.half_life)
    ):
        location.put_usage(faded, None)
    if fact.request_id and fact.receipt:
        location.put_answer(answer_id(event.subject, fact.request_id), _answer(event, fact, fact.receipt))


def _is_a_restore(location: LocationState, fact: Fact) -> bool:
    return isinstance(fact, Restored) and fact.after_seq == location.seq < (fact.seq or 0)


def _change_subject(location: LocationState, event: Event) -> None:
    fact = event.data
    match fact:
        case StateChanged():
            _change_state(location, event, fact)
        case Acknowledged() | Refusal():
            pass
        case Deleted():
            _delete(location, event.subject)
        case NodeUpdated() | Updated() | Checkpointed() | StoppedBorrowing() | AlternativeChosen():
            _put(location, amended(location, location.resources[event.subject], fact))
        case ArrayCreated():
            location.put_array(event.subject, _array(location, event, fact))
        case DependenciesChanged():
            _change_dependencies(location, event.subject, fact)
        case OpportunityMissed() | OfferDue():
            _count_opportunities(location, fact)
        case _ if isinstance(fact, _LocationFact):
            _change_location(location, fact)
        case _:
            location.put_resource(event.subject, noted(location, location.resources[event.subject], fact))
            if isinstance(fact, WorkReported) and fact.fault and fact.fault.lasting:
                _note_faulty_host(location, location.resources[event.subject], fact.host)


def _change_location(location: LocationState, fact: _LocationFact) -> None:
    match fact:
        case FleetApplied():
            if location.seq == 1:
                location.format = fact.format or formats.FIRST
            _apply_fleet(location, fact.fleet)
            usage.recount(location)
        case HostChanged() | AgentChanged() | ChipsChanged():
            _change_host(location, fact)
        case SignInChanged():
            location.put_sign_in(fact.name, SignIn(fact.sub) if fact.sub else None)
        case FormatRaised():
            location.format = fact.format
            usage.recount(location)
        case ReservationsChanged():
            location.update_reservations()
        case ClockSetBack():
            clock.set_back(location, fact.by_millis)
        case Restored():
            restores.restored(location, fact)
        case _:
            assert_never(fact)


def _change_host(location: LocationState, fact: HostChanged | AgentChanged | ChipsChanged) -> None:
    match fact:
        case HostChanged():
            status = HostStatus(fact.state, fact.reason, fact.cause, fact.automatic)
            location.put_host(fact.host, None if fact.state is HostState.UP else status)
        case AgentChanged():
            location.put_agent(fact.host, fact.agent)
        case ChipsChanged():
            location.put_drained(fact.host, DrainedChips(fact.chips) if fact.chips else None)
        case _:
            assert_never(fact)


def _put(location: LocationState, new: Resource) -> None:
    old = location.resources.get(new.name)
    location.put_resource(new.name, new)
    if old is None or old.current_attempt is new.current_attempt:
        return
    before, after = old.current_attempt, new.current_attempt
    if before is None or after is None or before.borrowing != after.borrowing:
        usage.follow(location, old, new)


def _change_state(location: LocationState, event: Event, fact: StateChanged) -> None:
    resource = (_moved if fact.source else _created)(location, event, fact)
    _put(location, resource)
    if resource.spec.task and fact.source not in OVER:
        _note_in_array(location, location.arrays[resource.spec.task.array], resource)


def _change_dependencies(location: LocationState, name: str, fact: DependenciesChanged) -> None:
    if array := location.arrays.get(name):
        location.put_array(name, replace(array, awaits=fact.awaits))
    else:
        resource = location.resources[name]
        waiting = replace(waiting_of(resource), blocked=bool(fact.awaits))
        location.put_resource(name, replace(resource, last_seq=location.seq, awaits=fact.awaits, waiting=waiting))


def _delete(location: LocationState, name: str) -> None:
    task = location.resources[name].spec.task
    location.put_resource(name, None)
    if task and task.array not in location.tasks:
        location.put_array(task.array, None)


def _array(location: LocationState, event: Event, fact: ArrayCreated) -> Array:
    return Array(
        name=event.subject,
        uid=fact.uid,
        first_seq=location.seq,
        arrival=from_rfc3339(fact.create_time),
        queued_resource=fact.queued_resource,
        tasks=fact.tasks,
        parallel=fact.parallel,
        owner=fact.owner,
        seal=fact.seal,
        awaits=fact.awaits,
    )


def _note_faulty_host(location: LocationState, resource: Resource, host: str) -> None:
    if resource.spec.task:
        array = location.arrays[resource.spec.task.array]
        faulty_hosts = progress.with_faulty(array.faulty_hosts, machine_of(host))
        location.put_array(array.name, replace(array, faulty_hosts=faulty_hosts))


def _note_in_array(location: LocationState, array: Array, task: Resource) -> None:
    if task.state is State.ACTIVE or task.state in OVER:
        noted = replace(
            array,
            was_active=array.was_active or task.has_started,
            has_failure=array.has_failure or (task.state in OVER and not task.has_succeeded),
            is_doomed=array.is_doomed or task.is_doomed,
            faulty_hosts=() if task.state is State.ACTIVE else array.faulty_hosts,
            awaits=array.awaits if location.tasks[array.name].unfinished else (),
        )
        if noted != array:
            location.put_array(array.name, noted)


def _count_opportunities(location: LocationState, fact: OpportunityMissed | OfferDue) -> None:
    missed, next_offer = (1, fact.next_offer) if isinstance(fact, OpportunityMissed) else (0, None)
    for id_ in fact.counters:
        counter = location.opportunities[id_]
        location.put_opportunities(id_, replace(counter, missed=counter.missed + missed, next_offer=next_offer))


def _apply_fleet(location: LocationState, fleet: Fleet) -> None:
    """A hold or claim on a host that is gone or has moved is void. The next pass makes it anew."""
    before, after = _sites(location.fleet), _sites(fleet)
    for resource in [each for each in location.resources.values() if each.hold or each.claim]:
        hosts = [member.host for member in resource.claim.placement] if resource.claim else resource.hold or ()
        if any(before[host] != after.get(host) for host in hosts):
            location.put_resource(resource.name, resource.with_hold({} if resource.hold else None))
    location.put_fleet(fleet)


def _sites(fleet: Fleet) -> dict[str, tuple[str, int, str, str | None]]:
    return {
        host: (pool_name, pool.chips_per_host, rack_name, rack.block)
        for pool_name, pool in fleet.pools.items()
        for rack_name, rack in pool.racks.items()
        for host in rack.hosts
    }


def _answer(event: Event, fact: Fact, receipt: Receipt) -> Answer:
    return Answer(
        verb=receipt.verb,
        digest=receipt.digest,
        subject=event.subject,
        time=event.time,
        until=event.time + receipt.keep_millis,
        uid=getattr(fact, "uid", None),
        error=fact.error if isinstance(fact, Refusal) else None,
        node=fact.node if isinstance(fact, NodeUpdated) else None,
    )


def _check_legal(event: Event, fact: StateChanged, current: State | None) -> None:
    if fact.source is not current or (fact.source, fact.to, fact.reason) not in TRANSITIONS:
        raise BrokenLog(f"{event.subject} is {current}, and cannot go from {fact.source} to {fact.to} ({fact.reason})")


def _created(location: LocationState, event: Event, fact: StateChanged) -> Resource:
    namesake = location.resources.get(event.subject)
    _check_legal(event, fact, namesake.state if namesake else None)
    assert fact.spec is not None
    return Resource(
        name=event.subject,
        project=split_name(event.subject).project,
        uid=fact.uid,
        first_seq=location.seq,
        last_seq=location.seq,
        spec=fact.spec,
        queued_resource=fact.queued_resource,
        owner=fact.owner,
        seal=fact.seal,
        awaits=fact.awaits,
        state=fact.to,
        history=(Step(fact.to, event.time),),
    )


def _moved(location: LocationState, event: Event, fact: StateChanged) -> Resource:
    resource, to = location.resources[event.subject], fact.to
    _check_legal(event, fact, resource.state)
    if resource.waiting and to not in QUEUED:
        resource = leave_counter(location, resource)
    moved = replace(
        resource,
        last_seq=location.seq,
        state=to,
        history=(*resource.history[1 - limits.HISTORY_ENTRIES :], _step(location, event, fact)),
        error=fact.error,
        standing=fact.standing,
        attempt=fact.attempt or resource.attempt,
        ran_on=past_attempts.after(location, resource, fact),
        waiting=_waiting_after(resource, fact) if to in QUEUED else None,
        current_attempt=_attempt_after(resource, fact, location.seq, event.time) if to in ALLOCATED else None,
    )
    if to is State.ACTIVE:
        return replace(moved, was_active=True, failed_starts=0, failed_hosts=(), faulty_hosts=())
    if resource.current_attempt and not moved.current_attempt:
        moved = _with_attempt_counted(moved, resource, fact)
    if to in OVER:
        return replace(moved, awaits=(), outcome=fact.outcome or resource.outcome)
    return moved


def _waiting_after(resource: Resource, fact: StateChanged) -> Waiting:
    waiting = resource.waiting or JUST_WAITING
    not_before = from_rfc3339(fact.not_before) if fact.not_before else None
    if waiting.not_before == not_before and waiting.blocked == fact.blocked:
        return waiting
    return replace(waiting, not_before=not_before, blocked=fact.blocked)


def _attempt_after(resource: Resource, fact: StateChanged, seq: int, time: Millis) -> Attempt:
    if fact.to is State.PROVISIONING:
        begun = progress.begun(fact.placement, seq, time) if isinstance(fact.driver, AgentDriver) else None
        return Attempt(fact.placement, fact.driver, Order(seq, Action.START), progress=begun, borrowing=fact.borrowing)
    stops_at_once = fact.to is State.SUSPENDING and fact.deadline is None
    return replace(
        attempt_of(resource),
        order=Order(seq, Action.STOP) if stops_at_once else None,
        ends_at=from_rfc3339(fact.ends_at) if fact.ends_at else None,
        uncorrected=None,
        deadline=from_rfc3339(fact.deadline) if fact.deadline else None,
    )


def _step(location: LocationState, event: Event, fact: StateChanged) -> Step:
    """Events have always named their actor, but records of the first format do not."""
    is_by_a_user = fact.reason is not None and fact.reason.initiator is Initiator.USER
    actor = fact.actor if is_by_a_user and location.format > formats.FIRST else None
    return Step(fact.to, event.time, fact.reason, fact.cause, actor)


def _with_attempt_counted(moved: Resource, before: Resource, fact: StateChanged) -> Resource:
    """The attempt is over, and counts as a failed start, a retry or a host's fault if it was one."""
    if fact.reason is Reason.DRIVER_FAILED and fact.cause is None:
        moved = replace(moved, failed_starts=before.failed_starts + 1)
    if (reported := before.progress) is None:
        return moved
    if fact.cause == Cause.RETRY:
        moved = replace(moved, retried=before.retried + 1)
    if reported.fault:
        # Once it has been paused for its hosts' faults, they are counted afresh.
        is_paused = before.pause_cause == Cause.HOST_FAULT
        moved = replace(moved, faulty_hosts=() if is_paused else progress.faulty_hosts_of(before))
        if before.state is State.PROVISIONING:
            moved = replace(moved, false_starts=before.false_starts + 1)
    return moved
