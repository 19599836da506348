"""What a record remembers of its attempts: where each ran, and what ended it."""

from msgspec.structs import replace

from sliceq.core.state.location_state import LocationState
from sliceq.model import formats, limits
from sliceq.model.agents import RanOn
from sliceq.model.events import StateChanged
from sliceq.model.fleet import HostState
from sliceq.model.lifecycle import Reason, State
from sliceq.model.resource import Resource, hosts_in


def after(location: LocationState, resource: Resource, fact: StateChanged) -> tuple[RanOn, ...]:
    ran_on = resource.ran_on
    if fact.to is State.PROVISIONING and location.format > formats.FIRST:  # the first format remembers none
        return _with_attempt(ran_on, RanOn(fact.attempt or 0, tuple(hosts_in(fact.placement))))
    if fact.outcome and fact.outcome.host and not resource.placement:  # an attempt that a restore had lost
        return _with_attempt(ran_on, RanOn(fact.attempt or 0, (fact.outcome.host,), exit_code=0))
    if not (ran_on and resource.placement):
        return ran_on
    latest, outcome = ran_on[-1], resource.progress and resource.progress.outcome
    if fact.preemptor:
        latest = replace(latest, preemptor=fact.preemptor)
    if fact.reason is Reason.HOST_LOST and latest.lost is None:
        down = (host for host in latest.hosts if location.host_state(host) is HostState.DOWN)
        latest = replace(latest, lost=next(down, None))
    if outcome:
        latest = replace(latest, exit_code=outcome.exit_code, signal=outcome.signal)
    return ran_on if latest is ran_on[-1] else (*ran_on[:-1], latest)


def _with_attempt(ran_on: tuple[RanOn, ...], latest: RanOn) -> tuple[RanOn, ...]:
    kept, hosts = [latest], 0
    for earlier in reversed(ran_on):
        if (hosts := hosts + len(earlier.hosts)) > limits.REMEMBERED_HOSTS:
            break
        kept.append(earlier if len(kept) < limits.REMEMBERED_ENDINGS else RanOn(earlier.attempt, earlier.hosts))
    return tuple(reversed(kept))
