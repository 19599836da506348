"""The operators' commands."""

from collections.abc import Iterable

from sliceq.core import attempts
from sliceq.core.turn import Turn
from sliceq.model.commands import ApplyFleet, SetHost
from sliceq.model.errors import Code, Refused, some
from sliceq.model.events import Acknowledged, FleetApplied, HostChanged
from sliceq.model.fleet import Fleet, HostState, HostStatus


def check_spares_work(location: str, old: Fleet, new: Fleet, hosts_in_use: Iterable[str]) -> None:
    """A new fleet evicts nobody: each host in use stays in its pool, with as many chips."""

    def homes(fleet: Fleet) -> dict[str, tuple[str, int]]:
        return {host: (pool, fleet.pools[pool].chips_per_host) for host, pool in fleet.pool_of_hosts().items()}

    before, after = homes(old), homes(new)
    if stranded := sorted(host for host in hosts_in_use if before[host] != after.get(host)):
        raise Refused(
            Code.FAILED_PRECONDITION,
            f"locations.{location}: hosts in use would be removed, or change pool or chipsPerHost: "
            f"{some(stranded)}; drain them, and apply again once their work has ended",
        )


def apply_fleet(turn: Turn, command: ApplyFleet) -> None:
    location = turn.location
    in_use = {member.host for resource in location.resources.values() for member in resource.placement}
    check_spares_work(location.name, location.fleet, command.fleet, in_use)
    turn.emit(command.subject, FleetApplied(command.fleet))
    attempts.fail_the_impossible(turn)


def set_host(turn: Turn, command: SetHost) -> None:
    location, host = turn.location, command.host
    if host not in location.pool_of_host:
        raise Refused(Code.NOT_FOUND, f"setHost.host: {location.name} has no host {host}; see `sliceq host list`")
    wanted = None if command.state is HostState.UP else HostStatus(command.state, command.reason)
    if wanted == location.hosts.get(host):
        turn.emit(command.subject, Acknowledged(state=command.state.value))
        return
    turn.emit(command.subject, HostChanged(host, command.state, command.reason))
    if command.state is HostState.DOWN:
        attempts.lose_work_on(turn, host)
