"""Every waiting request's reason, and its place in the queue."""

from collections import Counter
from typing import NamedTuple

from sliceq.core.index.location import Location
from sliceq.core.policy.lineup import Lineup
from sliceq.core.policy.scheduler import Scheduler
from sliceq.model.lifecycle import QUEUED
from sliceq.model.times import Millis
from sliceq.model.waiting import WaitReason


class Standing(NamedTuple):
    reason: WaitReason
    position: int | None
    """None while it is out of the running."""
    cause: str | None = None


class Overview(NamedTuple):
    standings: dict[str, Standing]
    """Of every waiting request, pool by pool and in order."""
    counts: Counter[tuple[str, WaitReason]]
    """By pool and reason."""
    idle_chips: dict[str, int]
    """In each pool, the free chips that are open to a request which fits, and lacks only its turn."""


def overview(location: Location, now: Millis) -> Overview:
    schedulers = {name: Scheduler(location, pool, now) for name, pool in location.pools.items()}
    positions: dict[str, int | None] = {
        name: position
        for pool in location.pools.values()
        for position, name in enumerate(Lineup(location, pool, now).names(), 1)
    }
    queued = (resource for resource in location.resources.values() if resource.state in QUEUED)
    positions |= {resource.name: None for resource in queued if resource.is_out_of_the_running}
    found, counts, wanted = {}, Counter[tuple[str, WaitReason]](), dict.fromkeys(location.pools, 0)
    for name, position in positions.items():
        resource = location.resources[name]
        wait = schedulers[resource.spec.pool].why(resource)
        found[name] = Standing(wait.reason, position, wait.cause)
        counts[resource.spec.pool, wait.reason] += 1
        if wait.reason is WaitReason.BEHIND:
            wanted[resource.spec.pool] |= wait.hosts
    return Overview(found, counts, {name: location.pools[name].capacity.free_on(each) for name, each in wanted.items()})


def standings(location: Location, now: Millis) -> dict[str, Standing]:
    return overview(location, now).standings
