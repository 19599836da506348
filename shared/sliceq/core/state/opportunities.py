"""How requests join and leave the counters that keep their missed opportunities."""

from msgspec.structs import replace

from sliceq.core.state.location_state import LocationState
from sliceq.core.state.windows import after_misses
from sliceq.model.records import OpportunityCounter
from sliceq.model.resource import CounterMembership, Resource, waiting_of


def with_own_misses(location: LocationState, resource: Resource) -> Resource:
    """The request as if it had been counted alone."""
    if resource.waiting is None or (membership := resource.waiting.shared_misses) is None:
        return resource
    counter = location.opportunities[membership.counter]
    windows = after_misses(resource, counter.missed - membership.joined_at)
    waiting = replace(resource.waiting, next_offer=counter.next_offer, shared_misses=None)
    return replace(resource, windows=windows, waiting=waiting)


def leave_counter(location: LocationState, resource: Resource) -> Resource:
    if resource.waiting is None or (membership := resource.waiting.shared_misses) is None:
        return resource
    alone, counter = with_own_misses(location, resource), location.opportunities[membership.counter]
    rest = counter.requests - 1
    location.put_opportunities(membership.counter, replace(counter, requests=rest) if rest else None)
    return alone


def join_counter(location: LocationState, resource: Resource, id_: str) -> Resource:
    waiting = waiting_of(resource)
    counter = location.opportunities.get(id_) or OpportunityCounter(0, 0, waiting.next_offer)
    location.put_opportunities(id_, replace(counter, requests=counter.requests + 1))
    return replace(
        resource, waiting=replace(waiting, next_offer=None, shared_misses=CounterMembership(id_, counter.missed))
    )
