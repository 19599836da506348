"""State is a fold of events. This is the one door through which it changes."""

from typing import Any, assert_never

from msgspec.structs import replace

from sliceq.core.state.location_state import LocationState
from sliceq.core.state.node_updates import with_node_updated
from sliceq.core.state.opportunities import join_counter, leave_counter
from sliceq.model import formats, limits
from sliceq.model.events import (
    Acknowledged,
    BecameEligible,
    ClaimChanged,
    Deleted,
    DriverOrdered,
    DriverReported,
    EndRequested,
    Event,
    Fact,
    FleetApplied,
    FormatRaised,
    HoldChanged,
    HostChanged,
    NodeUpdated,
    OfferDue,
    OpportunityMissed,
    Receipt,
    Refusal,
    RequestNote,
    ReservationsChanged,
    StateChanged,
    WindowsChanged,
)
from sliceq.model.fleet import Fleet, HostState, HostStatus
from sliceq.model.lifecycle import QUEUED, TRANSITIONS, Initiator, Reason, State
from sliceq.model.names import split_name
from sliceq.model.records import Answer, HoldCount, answer_id
from sliceq.model.resource import Action, Order, Resource, Step
from sliceq.model.times import from_rfc3339


class BrokenLog(Exception):
    """The event cannot follow those before it."""


def fold(location: LocationState, event: Event) -> None:
    fact = event.data
    if fact.seq != location.seq + 1:
        raise BrokenLog(f"seq {fact.seq} cannot follow seq {location.seq}")
    if event.time < location.time:
        raise BrokenLog("its time is before that of the event before it")
    location.seq, location.time = location.seq + 1, event.time
    _change_subject(location, event)
    while location.answers and (expired := location.answer_expiries.due(event.time)):
        location.put_answer(expired, None)
    if fact.request_id and fact.receipt:
        location.put_answer(answer_id(event.subject, fact.request_id), _answer(event, fact, fact.receipt))


def _change_subject(location: LocationState, event: Event) -> None:
    fact = event.data
    match fact:
        case StateChanged():
            location.put_resource(event.subject, (_moved if fact.source else _created)(location, event, fact))
        case Deleted():
            location.put_resource(event.subject, None)
        case NodeUpdated():
            updated = with_node_updated(location.resources[event.subject], fact)
            location.put_resource(event.subject, replace(updated, last_seq=location.seq))
        case FleetApplied():
            _apply_fleet(location, fact.fleet)
        case HostChanged():
            status = None if fact.state is HostState.UP else HostStatus(fact.state, fact.reason, fact.cause)
            location.put_host(fact.host, status)
        case FormatRaised():
            location.format = fact.format
        case ReservationsChanged():
            location.update_reservations()
        case OpportunityMissed() | OfferDue():
            _count_opportunities(location, fact)
        case Acknowledged() | Refusal():
            pass
        case _:
            location.put_resource(event.subject, _noted(location, location.resources[event.subject], fact))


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
            location.put_resource(resource.name, replace(resource, hold={} if resource.hold else None, claim=None))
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
        state=fact.to,
        history=(Step(fact.to, event.time),),
    )


def _moved(location: LocationState, event: Event, fact: StateChanged) -> Resource:
    resource, to, seq = location.resources[event.subject], fact.to, location.seq
    _check_legal(event, fact, resource.state)
    if resource.shared_misses and to not in QUEUED:
        resource = leave_counter(location, resource)
    return replace(
        resource,
        last_seq=seq,
        state=to,
        history=(*resource.history[1 - limits.HISTORY_ENTRIES :], _step(location, event, fact)),
        error=fact.error,
        not_before=from_rfc3339(fact.not_before) if fact.not_before else None,
        ends_at=from_rfc3339(fact.ends_at) if fact.ends_at else None,
        deadline=from_rfc3339(fact.deadline) if fact.deadline else None,
        **_on_entering(resource, fact, seq),
    )


def _step(location: LocationState, event: Event, fact: StateChanged) -> Step:
    """Events have always named their actor, but records of the first format do not."""
    is_by_a_user = fact.reason is not None and fact.reason.initiator is Initiator.USER
    actor = fact.actor if is_by_a_user and location.format >= formats.WHO_ENDED_IT else None
    return Step(fact.to, event.time, fact.reason, fact.cause, actor)


def _on_entering(resource: Resource, fact: StateChanged, seq: int) -> dict[str, Any]:
    to = fact.to
    changes: dict[str, Any] = {"order": None}
    if to not in QUEUED and resource.state in QUEUED:
        changes |= {"hold": None, "claim": None, "next_offer": None}
    if to is State.PROVISIONING:
        order = Order(seq, Action.START)
        changes |= {"attempt": fact.attempt, "placement": fact.placement, "driver": fact.driver, "order": order}
    elif to is State.ACTIVE:
        changes |= {"was_active": True, "failed_starts": 0, "failed_hosts": ()}
    elif to is State.SUSPENDING:
        changes["order"] = Order(seq, Action.STOP) if fact.deadline is None else None
    elif resource.placement:
        failed_starts = resource.failed_starts + (fact.reason is Reason.DRIVER_FAILED)
        changes |= {"placement": (), "driver": None, "ended_by": None, "failed_starts": failed_starts}
    return changes


def _noted(location: LocationState, resource: Resource, fact: RequestNote) -> Resource:
    seq, resource = location.seq, leave_counter(location, resource)
    changes: dict[str, Any]
    match fact:
        case DriverReported():
            changes = _after_report(resource, fact, seq)
        case DriverOrdered():
            changes = {"order": Order(seq, fact.action)}
        case EndRequested() if resource.spec.stop_timeout:  # whoever asks, its work may still be running
            changes = {"ended_by": fact.reason}
        case EndRequested():
            changes = {"ended_by": fact.reason, "order": resource.order or Order(seq, Action.STOP)}
        case HoldChanged():
            changes = {"hold": fact.hosts}
            if fact.counter:
                given = location.hold_counts.get(fact.counter, HoldCount(0)).given
                location.put_hold_count(fact.counter, HoldCount(given + 1))
        case ClaimChanged():
            changes = {"claim": fact.claim, "hold": None}
        case WindowsChanged():
            noted = replace(resource, last_seq=seq, windows=fact.windows, next_offer=fact.next_offer)
            return join_counter(location, noted, fact.counter) if fact.counter else noted
        case BecameEligible():
            changes = {"not_before": None}
        case _:
            assert_never(fact)
    return replace(resource, last_seq=seq, **changes)


def _after_report(resource: Resource, fact: DriverReported, seq: int) -> dict[str, Any]:
    assert resource.order is not None
    if fact.action is Action.START:
        failed_hosts = tuple(dict.fromkeys(resource.failed_hosts + fact.failed_hosts))
        return {"order": Order(seq, Action.STOP), "error": fact.error, "failed_hosts": failed_hosts}
    if fact.action is Action.STOP:
        return {"order": Order(seq, Action.STOP, fact.failed_hosts, resource.order.failed_stops + 1)}
    return {"order": None}
