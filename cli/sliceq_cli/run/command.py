"""The `run` command itself."""

import functools
import os
import secrets
import shlex
import shutil
import socket
import sys
from pathlib import Path
from typing import Any

import click

from sliceq import Client, Refused, ResourceView
from sliceq.client.asking import Options
from sliceq.client.fleet_views import hardware_of
from sliceq.client.views import FleetView
from sliceq.model.accelerators import parse_type
from sliceq.model.agents import machine_of
from sliceq.model.names import split_name
from sliceq.model.variables import variables_by_host
from sliceq_cli.asking import after_options, ask_options, to_ask
from sliceq_cli.describe import one_line
from sliceq_cli.exported import exported_as_text
from sliceq_cli.options import Duration, WithCommandLine, setting, with_client
from sliceq_cli.output import note
from sliceq_cli.run import patience
from sliceq_cli.run.job import Job
from sliceq_cli.run.remote import RemotePart
from sliceq_cli.run.session import Interrupted, Session
from sliceq_cli.usual_type import usual_type

_NOT_FOUND = 127


def _is_this_host(host: str) -> bool:
    here = socket.gethostname().lower()
    return host.lower() in ("localhost", "127.0.0.1", here, here.partition(".")[0]) or host.startswith(f"{here}.")


def _create(client: Client, name: str, accelerator_type: str, options: Options, stop_timeout: float) -> ResourceView:
    with_timeout: Options = {**options, "stop_timeout": stop_timeout}
    try:
        return client.create(name, accelerator_type, **with_timeout)
    except Refused as refused:
        if "scheduling.stopTimeout" not in refused.message:
            raise
    return client.create(name, accelerator_type, **options)  # the system is at format 1


def _notice(fleet: FleetView, resource: ResourceView) -> float:
    return float(fleet.locations[split_name(resource.name).location]["pools"][resource.pool]["noticeSeconds"])


def _has_agents(fleet: FleetView, name: str, accelerator_type: str) -> bool:
    location, size = fleet.locations.get(split_name(name).location), parse_type(accelerator_type)
    pool = location and size and hardware_of(location).pool_named(size[0])
    return bool(location and pool and location["pools"][pool]["driver"]["kind"] == "agent")


def _start_by_agents(
    client: Client, resource: ResourceView, command: tuple[str, ...], each_host: bool, job: Job
) -> None:
    """Through `env`, so that a program that is missing there gives 127, as it does here."""
    hosts = resource.hosts if each_host else resource.hosts[:1]
    start = functools.partial(
        client.open_exec,
        resource.name,
        ["/usr/bin/env", *command],
        env=exported_as_text(os.environ),
        workdir=Path.cwd(),
    )
    for rank, host in enumerate(hosts):
        mark = f"{rank}: ".encode() * (len(hosts) > 1)
        job.parts.append(RemotePart(machine_of(host), functools.partial(start, rank=rank), mark, not each_host))


def _start(resource: ResourceView, command: tuple[str, ...], ssh: list[str] | None, job: Job) -> None:
    variables = variables_by_host(resource.name, resource.attempt, resource.pool or "", resource.placement)
    if ssh:
        for host in variables:
            job.start_on(host, ssh, command, variables[host])
        return
    first = resource.hosts[0]
    if not _is_this_host(first):
        note(f"sliceq: warning: the command runs here, but its chips are on {first}; --each-host runs it there")
    job.start_here(command, variables[first])


@click.command(cls=WithCommandLine, context_settings={"allow_interspersed_args": False})
@click.argument("command", metavar="-- CMD...", nargs=-1, required=True)
@click.option("--id", "name", help="The request's id. Default: run- and a random part.")
@ask_options
@after_options
@click.option("--each-host", is_flag=True, help="Start CMD on every host: by its agent, or else over ssh.")
@setting(
    "--ssh", type=shlex.split, metavar="COMMAND", default="ssh -o BatchMode=yes", help="How --each-host reaches a host."
)
@setting("--heartbeat-timeout", type=Duration(), default="60s", help="If run dies, its request ends after this.")
@click.option("--timeout", type=Duration(), help="Leave the queue after this long, with status 3.")
@with_client
def run(
    client: Client,
    command: tuple[str, ...],
    name: str | None,
    each_host: bool,
    ssh: list[str],
    timeout: float | None,
    **flags: Any,
) -> None:
    """Ask for chips, run CMD on them, and give them back. Exits as CMD does.

    CMD gets SLICEQ_HOSTS, the variables of torchrun, JAX, CUDA, ROCm and TPUs, and SIGTERM if the request
    ends first; run then never exits 0. With --requeue, CMD starts again after a preemption or a lost host.
    In a pool with agents, CMD runs on the first host; in any other, here.
    """
    ssh_command = ssh if each_host else None
    name, heartbeat_timeout = client.full_name(name or f"run-{secrets.token_hex(4)}"), flags["heartbeat_timeout"]
    flags["accelerator_type"] = flags["accelerator_type"] or usual_type(client, name)
    accelerator_type, options = to_ask(flags)
    fleet = client.fleet()
    has_agents = _has_agents(fleet, name, accelerator_type)
    if not has_agents and shutil.which(program := (ssh_command or command)[0]) is None:
        note(f"Error: {program}: command not found")
        sys.exit(_NOT_FOUND)
    session = Session(client)
    created = _create(client, name, accelerator_type, options, patience.stop_timeout(heartbeat_timeout))
    session.attach(created, heartbeat_timeout)
    attempt = 0
    try:
        silence = patience.silence(heartbeat_timeout, _notice(fleet, created) if flags["spot"] else None)
        while True:
            session.wait_for_chips(attempt, timeout)
            attempt = session.resource.attempt
            note(f"sliceq: {one_line(session.resource)}")
            if has_agents:
                start = functools.partial(_start_by_agents, client, session.resource, command, each_host)
            else:
                start = functools.partial(_start, session.resource, command, ssh_command)
            status = session.supervise(Job(silence), start)
            if not (flags["requeue"] and session.was_displaced(attempt)):
                sys.exit(status)
            session.hand_over()
    except Interrupted as interrupted:
        sys.exit(interrupted.status)
    finally:
        session.give_back()
