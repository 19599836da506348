"""The operators' commands."""

from collections.abc import Iterable

from sliceq.core.lifecycle import attempts
from sliceq.core.lifecycle.decision import Decision
from sliceq.model.commands import ApplyFleet, RaiseFormat, SetHost
from sliceq.model.errors import Code, Refused, some
from sliceq.model.events import Acknowledged, FleetApplied, FormatRaised, HostChanged
from sliceq.model.fleet import Fleet, HostState, HostStatus
from sliceq.model.names import location_subject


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


def apply_fleet(decision: Decision, command: ApplyFleet) -> None:
    location = decision.location
    in_use = {member.host for resource in location.resources.values() for member in resource.placement}
    check_spares_work(location.name, location.fleet, command.fleet, in_use)
    decision.emit(command.subject, FleetApplied(command.fleet))
    attempts.fail_the_impossible(decision)


def set_host(decision: Decision, command: SetHost) -> None:
    location, host = decision.location, command.host
    if host not in location.pool_of_host:
        raise Refused(Code.NOT_FOUND, f"setHost.host: {location.name} has no host {host}; see `sliceq host list`")
    wanted = None if command.state is HostState.UP else HostStatus(command.state, command.reason, command.cause)
    if wanted == location.hosts.get(host):
        decision.emit(command.subject, Acknowledged(state=command.state.value))
        return
    decision.emit(command.subject, HostChanged(host, command.state, command.reason, command.cause))
    if command.state is HostState.DOWN:
        attempts.lose_work_on(decision, host)


def raise_format(decision: Decision, command: RaiseFormat) -> None:
    if command.format > decision.location.format:
        decision.emit(location_subject(decision.location.name), FormatRaised(command.format))
