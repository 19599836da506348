"""A request that has alternatives, or may borrow, waits in several lines. In all but one a stand-in waits for it."""

from msgspec.structs import replace

from sliceq.core.index.line import is_overdue
from sliceq.model.lifecycle import QUEUED
from sliceq.model.resource import Resource


def is_in_the_queue(resource: Resource) -> bool:
    return resource.state in QUEUED and not (resource.claim or resource.is_out_of_the_running)


def in_order_of_preference(resource: Resource) -> list[Resource]:
    """Itself and its stand-ins. Each is the request as it would be with that choice made."""
    spec = resource.spec
    own = [
        resource if number == spec.chosen else replace(resource.with_hold(None), spec=spec.as_alternative(number))
        for number, each in enumerate(spec.alternatives)
        if each.after <= resource.opened or number == spec.chosen
    ] or [resource]
    return own + [each.with_borrowing(True) for each in own if spec.borrow and each.hold is None]


def stand_ins_of(resource: Resource | None) -> list[Resource]:
    if resource is None or not is_in_the_queue(resource):
        return []
    return [each for each in in_order_of_preference(resource) if each is not resource]


def makeup_of(resource: Resource | None) -> object:
    """Its stand-ins are made anew when this changes."""
    if resource is None or not is_in_the_queue(resource):
        return None
    return (
        resource.spec,
        resource.opened,
        resource.windows,
        resource.hold is None,
        resource.standing,
        is_overdue(resource),
    )
