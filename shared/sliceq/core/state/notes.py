"""The part of the fold for events that change a request, but not its state."""

from typing import Any, assert_never

from msgspec.structs import replace

from sliceq.core.state import progress
from sliceq.core.state.location_state import LocationState
from sliceq.core.state.node_updates import with_node_updated
from sliceq.core.state.opportunities import join_counter, leave_counter
from sliceq.model.events import (
    AlternativeChosen,
    AlternativesOpened,
    Amendment,
    BecameEligible,
    Checkpointed,
    ClaimChanged,
    DriverOrdered,
    DriverReported,
    EndRequested,
    HoldChanged,
    NodeUpdated,
    RequestNote,
    StandingChanged,
    StoppedBorrowing,
    Unblocked,
    Updated,
    WindowsChanged,
    WorkReported,
)
from sliceq.model.records import HoldCount
from sliceq.model.resource import Action, Order, Resource, Spec
from sliceq.model.times import Millis, from_rfc3339

_AttemptNote = DriverReported | DriverOrdered | WorkReported | EndRequested


def noted(location: LocationState, resource: Resource, fact: RequestNote) -> Resource:
    seq, resource = location.seq, leave_counter(location, resource)
    changes: dict[str, Any]
    match fact:
        case DriverReported() | DriverOrdered() | WorkReported() | EndRequested():
            changes = _of_attempt(location, resource, fact)
        case HoldChanged():
            changes = {"hold": fact.hosts, "gave_way": resource.gave_way + fact.gave_way}
            if fact.counter:
                given = location.hold_counts.get(fact.counter, HoldCount(0)).given
                location.put_hold_count(fact.counter, HoldCount(given + 1))
        case ClaimChanged():
            changes = {"claim": fact.claim, "hold": None}
        case WindowsChanged():
            changed = replace(resource, last_seq=seq, windows=fact.windows, next_offer=fact.next_offer)
            return join_counter(location, changed, fact.counter) if fact.counter else changed
        case _:
            changes = _of_waiting(location, resource, fact)
    return replace(resource, last_seq=seq, **changes)


def _of_waiting(
    location: LocationState, resource: Resource, fact: BecameEligible | Unblocked | StandingChanged | AlternativesOpened
) -> dict[str, Any]:
    match fact:
        case BecameEligible():
            return {"not_before": None}
        case Unblocked():
            return {"blocked": False}
        case StandingChanged():
            return {"standing": fact.standing}
        case AlternativesOpened():
            return {"opened": location.time - resource.spec.arrival}
        case _:
            assert_never(fact)


def amended(location: LocationState, resource: Resource, fact: Amendment | NodeUpdated) -> Resource:
    resource = replace(leave_counter(location, resource), last_seq=location.seq)
    match fact:
        case NodeUpdated():
            return with_node_updated(resource, fact)
        case Updated():
            return _updated(_loosened(resource, fact.spec, location.time) if fact.spec else resource, fact)
        case Checkpointed():
            return replace(resource, checkpoint=location.time)
        case StoppedBorrowing():
            return replace(resource, borrowing=False)
        case AlternativeChosen():
            opens_at = fact.spec.arrival + fact.spec.alternatives[fact.spec.chosen].after
            not_before = max(opens_at, resource.not_before or 0) if opens_at > location.time else resource.not_before
            return replace(resource, spec=fact.spec, hold=None, claim=None, not_before=not_before)
        case _:
            assert_never(fact)


def paused(location: LocationState, resource: Resource, cause: str) -> Resource:
    resource, spec = leave_counter(location, resource), replace(resource.spec, paused=True)
    return replace(resource, last_seq=location.seq, spec=spec, pause_cause=cause, hold=None, claim=None)


def _loosened(resource: Resource, spec: Spec, now: Millis) -> Resource:
    """A hold or claim was for what it asked for before. The next pass makes one anew."""
    loosened = replace(resource, spec=spec, hold=None, claim=None)
    if spec.constraint is None:
        loosened = replace(loosened, windows=(), next_offer=None)
    if spec.valid_after is None and resource.not_before == resource.spec.valid_after:
        opens_at = spec.arrival + (spec.alternatives[spec.chosen].after if spec.alternatives else 0)
        loosened = replace(loosened, not_before=opens_at if opens_at > now else None)
    return loosened


def _updated(resource: Resource, fact: Updated) -> Resource:
    spec = replace(
        resource.spec,
        priority=fact.priority,
        paused=fact.paused,
        max_run=fact.max_run,
        limit_is_forced=fact.limit_is_forced,
    )
    ends_at = from_rfc3339(fact.ends_at) if fact.ends_at else None
    updated = replace(resource, spec=spec, ends_at=ends_at, pause_cause=fact.pause_cause, uncorrected=None)
    return replace(updated, hold=None, claim=None) if fact.paused else updated


def _of_attempt(location: LocationState, resource: Resource, fact: _AttemptNote) -> dict[str, Any]:
    seq = location.seq
    match fact:
        case DriverReported():
            return _after_report(resource, fact, seq)
        case DriverOrdered() if resource.progress and fact.action is Action.RESET:
            return {
                "order": Order(seq, fact.action),
                "progress": progress.begun(resource.placement, seq, location.time),
                "abandoned": progress.with_abandoned(resource) if fact.abandons else resource.abandoned,
            }
        case DriverOrdered():
            return {"order": Order(seq, fact.action)}
        case WorkReported():
            return {"progress": progress.after(resource, fact), "abandoned": progress.abandoned_after(resource, fact)}
        case EndRequested() if resource.spec.stop_timeout or resource.spec.job:  # its work may still be running
            return {"ended_by": fact.reason}
        case EndRequested():
            return {"ended_by": fact.reason, "order": resource.order or Order(seq, Action.STOP)}
        case _:
            assert_never(fact)


def _after_report(resource: Resource, fact: DriverReported, seq: int) -> dict[str, Any]:
    assert resource.order is not None
    if fact.action is Action.START:
        failed_hosts = tuple(dict.fromkeys(resource.failed_hosts + fact.failed_hosts))
        return {"order": Order(seq, Action.STOP), "error": fact.error, "failed_hosts": failed_hosts}
    if fact.action is Action.STOP:
        return {"order": Order(seq, Action.STOP, fact.failed_hosts, resource.order.failed_stops + 1)}
    return {"order": None}
