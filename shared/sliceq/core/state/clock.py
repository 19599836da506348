"""The part of the fold for a clock that was ahead: times that now lie in the future are moved back.

It may be the new time that is wrong, as after a boot with no date, so nothing may end or be deleted early for it.
Finished requests are left alone, and a run limit that only this clock counts remembers where it ended before.
"""

from itertools import accumulate

from msgspec import json
from msgspec.structs import replace

from sliceq.core.state.location_state import LocationState, is_unfinished
from sliceq.core.state.timing import is_timed_by_keeper
from sliceq.model.lifecycle import State
from sliceq.model.resource import Attempt, Resource, Spec, Uncorrected, Waiting
from sliceq.model.times import Millis


def set_back(location: LocationState, by: Millis) -> None:
    now = location.time
    location.update_reservations()
    for id_, counter in list(location.opportunities.items()):
        if counter.next_offer is not None:
            location.put_opportunities(id_, replace(counter, next_offer=now))
    for id_, usage in list(location.usage.items()):
        if usage.time > now:  # its chips were not really held during the jump
            location.put_usage(id_, replace(usage, time=now, chip_millis=max(0, usage.chip_millis - usage.held * by)))
    for name, array in list(location.arrays.items()):
        if array.arrival > now and location.tasks[name].unfinished:
            location.put_array(name, replace(array, arrival=min(now, array.arrival - by)))
    for resource in list(filter(is_unfinished, location.resources.values())):
        if (corrected := _corrected(resource, now, by)) != resource:
            location.put_resource(resource.name, None)  # indexes take it that these times never change
            location.put_resource(resource.name, replace(corrected, last_seq=location.seq))


def _corrected(resource: Resource, now: Millis, by: Millis) -> Resource:
    def past(time: Millis) -> Millis:
        """Of something that has happened."""
        return time if time <= now else min(now, time - by)

    times = list(accumulate((past(step.time) for step in resource.history), max))
    moved, standing = resource.since - times[-1], resource.standing
    spec = _arrived_at(resource, past(resource.spec.arrival))

    def corrected_waiting(waiting: Waiting) -> Waiting:
        claim = waiting.claim
        return replace(
            waiting,
            not_before=_not_before(waiting, spec, moved, now),
            claim=claim and replace(claim, time=past(claim.time), start=claim.start - claim.time + past(claim.time)),
            next_offer=waiting.next_offer and now,  # it falls due, and is then worked out afresh
        )

    def corrected_attempt(attempt: Attempt) -> Attempt:
        ends_at, uncorrected = attempt.ends_at, attempt.uncorrected
        if moved and ends_at and ends_at != spec.terminate_at:
            if resource.state is State.ACTIVE and not is_timed_by_keeper(resource):
                uncorrected = uncorrected or Uncorrected(now + by, ends_at)
            ends_at -= moved
        return replace(
            attempt,
            ends_at=ends_at,
            uncorrected=uncorrected,
            deadline=attempt.deadline and attempt.deadline - moved,
            checkpoint=attempt.checkpoint and past(attempt.checkpoint),
        )

    return replace(
        resource,
        spec=spec,
        history=tuple(replace(step, time=time) for step, time in zip(resource.history, times, strict=True)),
        windows=tuple(replace(window, since=past(window.since)) for window in resource.windows),
        standing=standing and replace(standing, until=standing.until and now),  # likewise due at once
        waiting=resource.waiting and corrected_waiting(resource.waiting),
        current_attempt=resource.current_attempt and corrected_attempt(resource.current_attempt),
    )


def _arrived_at(resource: Resource, arrival: Millis) -> Spec:
    spec = resource.spec
    if arrival == spec.arrival:
        return spec
    if spec.valid_after and "validAfterDuration" in json.decode(resource.queued_resource)["queueingPolicy"]:
        return replace(spec, arrival=arrival, valid_after=spec.valid_after - spec.arrival + arrival)
    return replace(spec, arrival=arrival)


def _not_before(waiting: Waiting, spec: Spec, moved: Millis, now: Millis) -> Millis | None:
    """A time to start that seemed to have come may be ahead again."""
    if spec.valid_after and spec.valid_after > now and not waiting.claim:
        return None if waiting.hold is not None else spec.valid_after
    return waiting.not_before and waiting.not_before - moved
