"""Every waiting request's reason, and its place in the queue."""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import chain
from typing import NamedTuple

from sliceq.core.index.location import Location
from sliceq.core.policy.lineup import Lineup
from sliceq.core.policy.scheduler import Scheduler
from sliceq.core.policy.verdicts import Wait
from sliceq.model.lifecycle import QUEUED
from sliceq.model.resource import Resource
from sliceq.model.times import Millis
from sliceq.model.waiting import WaitReason


class Standing(NamedTuple):
    reason: WaitReason
    position: int | None
    """None while it is out of the running."""
    cause: str | None = None


class Overview(NamedTuple):
    counts: Counter[tuple[str, WaitReason]]
    """Of waiting requests, by pool and reason."""
    idle_chips: dict[str, int]
    """In each pool, the free chips that are open to a request which fits, and lacks only its turn."""


def _judge_of(location: Location, now: Millis) -> Callable[[Resource], Wait]:
    schedulers = {name: Scheduler(location, pool, now) for name, pool in location.pools.items()}
    return lambda resource: schedulers[resource.spec.pool].why(resource)


def _waiting(location: Location) -> Iterator[Resource]:
    return (resource for resource in location.resources.values() if resource.state in QUEUED)


def overview(location: Location, now: Millis) -> Overview:
    """It needs no order, and keeps nothing for each request."""
    why, counts, wanted = _judge_of(location, now), Counter[tuple[str, WaitReason]](), dict.fromkeys(location.pools, 0)
    for resource in _waiting(location):
        wait = why(resource)
        counts[resource.spec.pool, wait.reason] += 1
        if wait.reason is WaitReason.BEHIND:
            wanted[resource.spec.pool] |= wait.hosts
    return Overview(counts, {name: location.pools[name].capacity.free_on(each) for name, each in wanted.items()})


def standings(location: Location, now: Millis) -> dict[str, Standing]:
    """Of every waiting request, pool by pool and in order."""
    why, found = _judge_of(location, now), {}
    in_order = (enumerate(Lineup(location, pool, now).names(), 1) for pool in location.pools.values())
    out = ((None, resource.name) for resource in _waiting(location) if resource.is_out_of_the_running)
    for position, name in chain[tuple[int | None, str]](*in_order, out):
        wait = why(location.resources[name])
        found[name] = Standing(wait.reason, position, wait.cause)
    return found
