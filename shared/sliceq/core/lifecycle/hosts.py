"""What makes a host or a chip take no work: an operator's word, its agent's, or its agent's silence."""

from typing import assert_never

from msgspec.structs import replace

from sliceq.core.index.layout import numbers_in
from sliceq.core.index.location import Location
from sliceq.core.index.pool import PoolIndex
from sliceq.core.lifecycle import attempts, lost_successes
from sliceq.core.lifecycle.decision import Decision
from sliceq.model import limits
from sliceq.model.agents import Agent, DrainedChip, HostReport, hosts_of, machine_of
from sliceq.model.causes import Cause
from sliceq.model.commands import AgentReports, HeartbeatOutage, HeartbeatsDelivered, SetHost
from sliceq.model.errors import Code, ErrorReason, Refused
from sliceq.model.events import Acknowledged, AgentChanged, ChipsChanged, HostChanged
from sliceq.model.fleet import AgentDriver, HostState, HostStatus, Pool
from sliceq.model.names import host_subject
from sliceq.model.times import Millis, from_seconds

_FEWEST_FOR_AN_OUTAGE = 3


def set_host(decision: Decision, command: SetHost) -> None:
    """A machine's name also means the cores that it gives to a `cpu` pool."""
    location, events = decision.location, len(decision.events)
    if command.host not in location.pool_of_host:
        message = f"{location.name} has no host {command.host}; see `sliceq host list`"
        raise Refused(Code.NOT_FOUND, message, field="setHost.host")
    if command.chips:
        _set_chips(decision, command)
    else:
        for host in filter(location.pool_of_host.__contains__, hosts_of(command.host)):
            _set_whole_host(decision, host, command)
    if len(decision.events) == events:
        decision.emit(command.subject, Acknowledged(state=location.host_state(command.host).value))


def _set_whole_host(decision: Decision, host: str, command: SetHost) -> None:
    if command.state is HostState.UP:
        _change_status(decision, host, _automatic_status(decision.location, host), command)
        _change_chips(decision, host, [each for each in _drained(decision.location, host) if not each.lasting])
        return
    has_changed = _change_status(decision, host, HostStatus(command.state, command.reason, command.cause))
    if has_changed and command.state is HostState.DOWN:
        attempts.lose_work_on(decision, host, command.cause)


def _set_chips(decision: Decision, command: SetHost) -> None:
    count = _pool_of(decision.location, command.host).chips_per_host
    if command.chips[-1] >= count:
        message = f"{command.host} has no chip {command.chips[-1]}; its chips are 0 to {count - 1}"
        raise Refused(Code.INVALID_ARGUMENT, message, field="setHost.chips", reason=ErrorReason.INVALID_VALUE)
    chips = [each for each in _drained(decision.location, command.host) if each.chip not in command.chips]
    if command.state is not HostState.UP:
        chips += [DrainedChip(chip, command.reason, command.cause, lasting=True) for chip in command.chips]
    _change_chips(decision, command.host, chips)


def on_agents(decision: Decision, stimulus: AgentReports | HeartbeatsDelivered | HeartbeatOutage) -> None:
    match stimulus:
        case AgentReports():
            _on_reports(decision, stimulus)
        case HeartbeatsDelivered():
            _judge_silences(decision, stimulus.until)
        case HeartbeatOutage():
            restart_silences(decision)
        case _:
            assert_never(stimulus)


def _on_reports(decision: Decision, reports: AgentReports) -> None:
    location = decision.location
    was_cut_off = any(_is_cut_off(location, machine_of(each.host)) for each in reports.hosts)
    for report in reports.hosts:
        _on_host_report(decision, report)
    for machine in reports.heard:
        _restart_silence(decision, machine)
    if was_cut_off:  # the network is back, and the rest get a whole silence to call
        for machine in [machine for machine, agent in location.agents.items() if agent.cut_off]:
            _restart_silence(decision, machine)
    for work in reports.work:
        attempts.on_work_report(decision, work)
    for success in reports.successes:
        lost_successes.on_report(decision, success)


def _on_host_report(decision: Decision, report: HostReport) -> None:
    location, machine = decision.location, machine_of(report.host)
    known = location.agents.get(machine)
    is_a_second_agent = known and known.id != report.agent.id and not (known.silent or known.cut_off)
    if is_a_second_agent or report.host not in location.hosts_with_agent(machine):
        return
    count = _pool_of(location, report.host).chips_per_host
    chips = {each.chip: each for each in sorted(report.chips, key=lambda each: each.lasting) if 0 <= each.chip < count}
    chips |= {each.chip: each for each in _drained(location, report.host) if each.lasting}
    _change_chips(decision, report.host, list(chips.values()))
    _change_agent(decision, machine, replace(report.agent, silent=False, cut_off=False))
    _restart_silence(decision, machine)
    if report.agent.cause == Cause.NODE_NOT_READY:
        attempts.lose_work_on(decision, report.host, Cause.NODE_NOT_READY)


def restart_silences(decision: Decision) -> None:
    for machine in decision.location.agents:
        _restart_silence(decision, machine)


def _restart_silence(decision: Decision, machine: str) -> None:
    location = decision.location
    if machine in location.agents and not location.agents[machine].silent:
        location.silences.set(machine, decision.now + _silence_of(location, machine))


def _judge_silences(decision: Decision, until: Millis) -> None:
    location = decision.location
    if not (due := location.silences.all_due(until)):
        return
    pools = {machine: [location.pool_of_host[host] for host in location.hosts_with_agent(machine)] for machine in due}
    touched = {pool for each in pools.values() for pool in each}
    unreachable = {pool for pool in touched if _is_mostly_quiet(location, location.pools[pool], until)}
    for machine in due:
        # An old agent may only be away for its upgrade, and no fence could shut out the jobs that it started.
        is_cut_off = not unreachable.isdisjoint(pools[machine]) or location.agents[machine].cause == Cause.AGENT_TOO_OLD
        _change_agent(decision, machine, replace(location.agents[machine], silent=not is_cut_off, cut_off=is_cut_off))
        _restart_silence(decision, machine)
    for machine in due:
        for host in location.hosts_with_agent(machine):
            if location.agents[machine].silent:
                attempts.lose_work_on(decision, host, Cause.AGENT_SILENT)


def _is_mostly_quiet(location: Location, pool: PoolIndex, until: Millis) -> bool:
    """Agents call at different moments, so one that is halfway through its silence counts too."""
    if pool.config.is_kubernetes:
        return True  # the controller's silence says nothing of the Nodes
    in_service = pool.layout.everything & ~pool.reservations.in_maintenance  # others may be switched off together
    quiet, hosts = 0, [pool.layout.names[number] for number in numbers_in(in_service)]
    for machine in map(machine_of, hosts):
        if (silent_at := location.silences.get(machine)) is not None:
            quiet += _is_cut_off(location, machine) or silent_at - _silence_of(location, machine) // 2 <= until
    return quiet >= _FEWEST_FOR_AN_OUTAGE and 2 * quiet > len(hosts)


def follow_fleet(decision: Decision) -> None:
    location = decision.location
    for host, pool in location.pool_of_host.items():
        if host in location.hosts or location.fleet.pools[pool].has_agents:
            _follow_agent(decision, host)
    restart_silences(decision)


def _change_agent(decision: Decision, machine: str, agent: Agent) -> None:
    location = decision.location
    if agent != location.agents.get(machine):
        decision.emit(host_subject(location.name, machine), AgentChanged(machine, agent))
        for host in location.hosts_with_agent(machine):
            _follow_agent(decision, host)


def _follow_agent(decision: Decision, host: str) -> None:
    """An operator's word stands."""
    status = decision.location.hosts.get(host)
    if status is None or status.automatic:
        _change_status(decision, host, _automatic_status(decision.location, host))


def _automatic_status(location: Location, host: str) -> HostStatus | None:
    pool, agent = _pool_of(location, host), location.agents.get(machine_of(host))
    state = HostState.DRAINING
    cause: str
    if not pool.has_agents:
        return None
    if agent is None:
        state, cause, reason = HostState.DOWN, Cause.NO_AGENT, "its agent has never reported"
    elif agent.silent:
        state, cause, reason = HostState.DOWN, Cause.AGENT_SILENT, "its agent is silent"
    elif agent.cause == Cause.NODE_NOT_READY:
        state, cause, reason = HostState.DOWN, agent.cause, (agent.problem or "")[: limits.REASON_LENGTH]
    elif agent.cut_off and pool.is_kubernetes:
        cause, reason = Cause.POOL_SILENT, "its controller is silent, or cannot reach the API server"
    elif agent.cut_off and agent.cause != Cause.AGENT_TOO_OLD:
        cause, reason = Cause.POOL_SILENT, "most of its pool fell silent at once; check the network"
    elif agent.problem:
        cause, reason = agent.cause or Cause.HEALTH_CHECK, agent.problem[: limits.REASON_LENGTH]
    elif not pool.is_cpu and agent.accelerators is not None and agent.accelerators < pool.chips_per_host:
        cause = Cause.CHIPS_MISSING
        reason = f"its agent finds {agent.accelerators} chips, and the fleet says {pool.chips_per_host}"
    else:
        return None
    return HostStatus(state, reason, cause, automatic=True)


def _change_status(decision: Decision, host: str, status: HostStatus | None, command: SetHost | None = None) -> bool:
    if status == decision.location.hosts.get(host):
        return False
    new = status or (HostStatus(HostState.UP, command.reason, command.cause) if command else HostStatus(HostState.UP))
    fact = HostChanged(host, new.state, new.reason, new.cause, new.automatic)
    decision.emit(host_subject(decision.location.name, host), fact)
    return True


def _change_chips(decision: Decision, host: str, chips: list[DrainedChip]) -> None:
    in_order = tuple(sorted(chips, key=lambda each: each.chip))
    if in_order != _drained(decision.location, host):
        decision.emit(host_subject(decision.location.name, host), ChipsChanged(host, in_order))


def _drained(location: Location, host: str) -> tuple[DrainedChip, ...]:
    return location.drained[host].chips if host in location.drained else ()


def _is_cut_off(location: Location, machine: str) -> bool:
    return machine in location.agents and location.agents[machine].cut_off


def _pool_of(location: Location, host: str) -> Pool:
    return location.fleet.pools[location.pool_of_host[host]]


def _silence_of(location: Location, machine: str) -> Millis:
    drivers = [_pool_of(location, host).driver for host in location.hosts_with_agent(machine)]
    return from_seconds(max(driver.silence_seconds for driver in drivers if isinstance(driver, AgentDriver)))
