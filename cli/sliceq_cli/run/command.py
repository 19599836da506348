"""The `run` command itself."""

import functools
import secrets
import shlex
import shutil
import socket
import sys
from typing import Any

import click

from sliceq import Client, ResourceView
from sliceq_cli.asking import ask_options, to_ask
from sliceq_cli.describe import one_line
from sliceq_cli.options import Duration, setting, with_client
from sliceq_cli.output import note
from sliceq_cli.run.environment import environments
from sliceq_cli.run.job import Job
from sliceq_cli.run.session import Interrupted, Session

_NOT_FOUND = 127


def _is_this_host(host: str) -> bool:
    here = socket.gethostname().lower()
    return host.lower() in ("localhost", "127.0.0.1", here, here.partition(".")[0]) or host.startswith(f"{here}.")


def _start(resource: ResourceView, command: tuple[str, ...], ssh: list[str] | None, job: Job) -> None:
    variables = environments(resource)
    if ssh:
        for host in variables:
            job.start_on(host, ssh, command, variables[host])
        return
    first = resource.hosts[0]
    if not _is_this_host(first):
        note(f"sliceq: warning: the command runs here, but its chips are on {first}; --each-host runs it there")
    job.start_here(command, variables[first])


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", metavar="-- CMD...", nargs=-1, required=True)
@click.option("--id", "name", help="The request's id. Default: run- and a random part.")
@ask_options
@click.option("--each-host", is_flag=True, help="Start CMD on every host, over ssh.")
@setting(
    "--ssh", type=shlex.split, metavar="COMMAND", default="ssh -o BatchMode=yes", help="How --each-host reaches a host."
)
@setting("--heartbeat-timeout", type=Duration(), default="60s", help="If run dies, its chips are free after this.")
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

    CMD gets SLICEQ_HOSTS, MASTER_ADDR, NNODES, NODE_RANK and CUDA_VISIBLE_DEVICES, and SIGTERM as notice
    of a preemption. With --requeue it is then started again, once the request has chips again.
    """
    accelerator_type, options = to_ask(flags)
    ssh_command = ssh if each_host else None
    if shutil.which(program := (ssh_command or command)[0]) is None:
        note(f"Error: {program}: command not found")
        sys.exit(_NOT_FOUND)
    session = Session(client)
    created = client.create(name or f"run-{secrets.token_hex(4)}", accelerator_type, **options)
    session.attach(created, flags["heartbeat_timeout"])
    attempt = 0
    try:
        while True:
            session.wait_for_chips(attempt, timeout)
            attempt = session.resource.attempt
            note(f"sliceq: {one_line(session.resource)}")
            status = session.supervise(functools.partial(_start, session.resource, command, ssh_command))
            if not (flags["requeue"] and session.was_displaced(attempt)):
                sys.exit(status)
    except Interrupted as interrupted:
        sys.exit(interrupted.status)
    finally:
        session.give_back()
