"""Lets decoded records share what is equal in them. As they are decoded, each has its own copy of everything."""

from functools import lru_cache
from sys import intern
from typing import TypeVar

from msgspec import Raw
from msgspec.structs import force_setattr

from sliceq.model.limits import KIB
from sliceq.model.resource import JUST_WAITING, Resource

T = TypeVar("T")

_LARGEST_SHARED_REQUEST = 4 * KIB
_REMEMBERED = 1024


@lru_cache(_REMEMBERED, typed=True)
def _one_of(value: T) -> T:
    return value


_one_request = lru_cache(_REMEMBERED)(Raw)


def share_parts(resource: Resource, name: str) -> None:
    """For a record that nobody else has seen yet. Every value stays equal to what it was.

    A decoded `Raw` would also keep all the bytes of its record alive.
    """
    spec, request = resource.spec, bytes(resource.queued_resource)
    shared = _one_request(request) if len(request) <= _LARGEST_SHARED_REQUEST else Raw(request)
    force_setattr(resource, "queued_resource", shared)
    force_setattr(resource, "project", intern(resource.project))
    force_setattr(resource, "history", _one_of(resource.history))
    force_setattr(spec, "arrival", _one_of(spec.arrival))
    force_setattr(spec, "pool", intern(spec.pool))
    if resource.name == name:
        force_setattr(resource, "name", name)
    if resource.owner:
        force_setattr(resource, "owner", intern(resource.owner))
    if resource.waiting == JUST_WAITING:
        force_setattr(resource, "waiting", JUST_WAITING)
    if attempt := resource.current_attempt:
        force_setattr(attempt, "driver", _one_of(attempt.driver))
    if spec.job:
        force_setattr(spec, "job", _one_of(spec.job))
    if spec.task:
        force_setattr(spec.task, "array", intern(spec.task.array))
    for part in resource.placement:
        force_setattr(part, "chips", _one_of(part.chips))
