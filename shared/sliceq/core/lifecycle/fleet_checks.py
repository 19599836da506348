"""What a new fleet would do to a location's work. Nothing here changes the location."""

from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import replace

from sliceq.core.index.location import Location
from sliceq.core.lifecycle import endings
from sliceq.core.lifecycle.checks import impossibilities
from sliceq.core.placement.search import Search
from sliceq.core.state.policies import in_its_queue
from sliceq.model.agents import Agent
from sliceq.model.commands import ApplyFleet
from sliceq.model.errors import Code, Error, ErrorReason, Refused, some
from sliceq.model.fleet import EVERY_OTHER_PROJECT, Fleet, Pool
from sliceq.model.lifecycle import QUEUED, State
from sliceq.model.names import split_name
from sliceq.model.resource import Resource
from sliceq.model.times import Millis

_NAMED = 5


def check(location: Location, command: ApplyFleet, now: Millis, record_bytes: int) -> None:
    """Raises `Refused` if the fleet would harm work that runs or, without `force`, fail work that waits."""
    _check_spares_running_work(location, command.fleet)
    if command.force or command.fleet == location.fleet:
        return
    waiting = filter(is_waiting, location.resources.values())
    if failures := list(shut_out(waiting, location.agents, command, now, record_bytes)):
        raise Refused(
            Code.FAILED_PRECONDITION,
            _in_words(failures, command.fleet),
            field=f"locations.{location.name}",
            reason=ErrorReason.WOULD_FAIL_REQUESTS,
        )


def is_waiting(resource: Resource) -> bool:
    """Or is on its way back to the queue."""
    if resource.state is State.SUSPENDING:
        return endings.queues_again(resource, endings.final_ending(resource))
    return resource.state in QUEUED or resource.is_torn_down


def shut_out(
    resources: Iterable[Resource], agents: Mapping[str, Agent], command: ApplyFleet, now: Millis, record_bytes: int
) -> Iterator[tuple[Resource, Error]]:
    """Those that could never start on the new fleet, each with why."""
    if not (in_order := sorted(resources, key=lambda resource: resource.first_seq)):
        return
    idle = Location(command.location)
    idle.time = now
    idle.agents = dict(agents)  # they say how large the hosts are
    idle.put_fleet(command.fleet)
    searches = {name: Search(pool) for name, pool in idle.pools.items()}
    for resource in in_order:
        requeued = replace(resource, spec=in_its_queue(command.fleet, resource.spec))
        errors = impossibilities(idle, requeued, record_bytes, searches.get(resource.spec.pool))
        if errors[0] and all(errors):
            yield resource, errors[0]


def _in_words(failures: list[tuple[Resource, Error]], fleet: Fleet) -> str:
    names = [split_name(resource.name) for resource, _ in failures]
    count = sum(resource.count for resource, _ in failures)
    requests = f"{count:,} waiting request{'s' if count > 1 else ''}"
    text = f"this fleet would fail {requests}: {some([f'{name.project}/{name.id}' for name in names], _NAMED)}"
    if projects := sorted({name.project for name in names if fleet.project(name.project) is None}):
        text += (
            f". A fleet that has `projects` shuts out each project that it does not name, here {some(projects, _NAMED)}"
            f'; to let those in, add "{EVERY_OTHER_PROJECT}": {{weight: 1}} to `projects`'
        )
    if other := next((each for each in failures if fleet.project(each[0].project)), None):
        text += f". For {split_name(other[0].name).id}, {other[1].problem}"
    return f"{text}. To apply it all the same, use --force, or set force in the command"


def _check_spares_running_work(location: Location, new: Fleet) -> None:
    """Each host in use stays in its pool, with the same chips and with its agent."""

    def homes(fleet: Fleet) -> dict[tuple[str, str], tuple[int, bool, bool]]:
        return {
            (host, name): (fleet.pools[name].chips_per_host, fleet.pools[name].is_cpu, name == pools[0])
            for host, pools in fleet.pools_of_hosts().items()
            for name in pools
        }

    in_use = {(member.host, each.spec.pool) for each in location.resources.values() for member in each.placement}
    old, cure = location.fleet, "drain them, and apply again once their work has ended"
    before, after = homes(old), homes(new)
    if stranded := sorted({host for host, pool in in_use if before[host, pool] != after.get((host, pool))}):
        problem = f"hosts in use would be removed, or change pool, chip or chipsPerHost: {some(stranded)}"
        raise Refused(
            Code.FAILED_PRECONDITION,
            f"{problem}; {cure}",
            field=f"locations.{location.name}",
            reason=ErrorReason.HOSTS_IN_USE,
        )
    deserted = [name for name, pool in old.pools.items() if pool.has_agents and name in new.pools]
    deserted = [name for name in deserted if _agents_of(new.pools[name]) != _agents_of(old.pools[name])]
    if stranded := sorted({host for host, pool in in_use if pool in deserted}):
        problem = f"hosts in use would lose their agents: {some(stranded)}"
        raise Refused(
            Code.FAILED_PRECONDITION,
            f"{problem}; {cure}",
            field=f"locations.{location.name}",
            reason=ErrorReason.HOSTS_IN_USE,
        )


def _agents_of(pool: Pool) -> tuple[bool, bool]:
    return pool.has_agents, pool.is_kubernetes
