"""What the `simulated` driver does with an order, live and in a simulation alike; and what stands in for agents."""

import hashlib
from collections import Counter

from msgspec.structs import replace

from sliceq.core.index.location import Location
from sliceq.model.agents import Agent, HostReport, WorkReport
from sliceq.model.commands import AgentReports, Report
from sliceq.model.fleet import SimulatedDriver
from sliceq.model.jobs import Outcome, OutcomeStatus
from sliceq.model.resource import Action, Order, Resource
from sliceq.model.times import Millis, from_seconds

_AGENT = Agent("simulated", containment="none")


def simulated_outcome(driver: SimulatedDriver, resource: Resource, order: Order) -> tuple[Millis, Report]:
    """How long the order takes, and how it ends. Only starts fail; the seed is the attempt."""
    seconds = {
        Action.START: driver.start_seconds,
        Action.STOP: driver.stop_seconds,
        Action.RESET: driver.stop_seconds + driver.start_seconds,
    }[order.action]
    seed = hashlib.sha256(f"{resource.name} {resource.attempt}".encode()).digest()
    draw, host_number = int.from_bytes(seed[:6]) / 2**48, int.from_bytes(seed[6:10])  # `draw` is from 0 to 1
    if order.action is Action.START and draw < driver.failure_rate:
        host = resource.placement[host_number % len(resource.placement)].host
        return from_seconds(seconds), Report(resource.name, order.seq, (host,), "simulated failure")
    return from_seconds(seconds), Report(resource.name, order.seq)


def first_reports(location: Location) -> AgentReports:
    """Of healthy agents, on the hosts that should have one and do not."""
    reports = tuple(
        HostReport(host, _AGENT, is_second_pool=number > 0)
        for host, pools in location.pools_of_host.items()
        for number, name in enumerate(pools)
        if location.fleet.pools[name].has_agents and host not in location.agents
    )
    return AgentReports(location=location.name, interval=0, hosts=reports)


def size_reports(location: Location, known: dict[str, Agent]) -> AgentReports:
    """Of the cores and memory that real agents found. A host that had none is like most of its pool."""
    sizes = {host: (agent.cores, agent.memory_mib) for host, agent in known.items()}
    usual = {
        name: Counter(sizes[host] for host in pool.hosts if host in sizes).most_common(1)
        for name, pool in location.fleet.pools.items()
    }
    reports = []
    for host, pools in location.pools_of_host.items():
        if host in location.agents and usual[pools[0]]:
            cores, memory = sizes.get(host, usual[pools[0]][0][0])
            reports.append(HostReport(host, replace(_AGENT, cores=cores, memory_mib=memory)))
    return AgentReports(location=location.name, interval=0, hosts=tuple(reports))


def time_over_reports(location: Location, resource: Resource) -> AgentReports:
    """What an agent says once the run limit has passed."""
    progress = resource.progress
    assert progress is not None
    work = tuple(WorkReport(resource.name, progress.order, host, time_over=True) for host in progress.running[:1])
    return AgentReports(location=location.name, interval=0, work=work)


def success_reports(location: Location, resource: Resource) -> AgentReports:
    """What a job's agents say once it has done its work."""
    progress, outcome = resource.progress, Outcome(OutcomeStatus.SUCCEEDED, exit_code=0)
    assert progress is not None
    work = (WorkReport(resource.name, progress.order, host, gone=True, outcome=outcome) for host in progress.running)
    return AgentReports(location=location.name, interval=0, work=tuple(work))
