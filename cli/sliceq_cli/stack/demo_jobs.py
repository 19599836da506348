"""The demo's jobs, which really run. Each is shown as the command line that would submit it."""

import shlex
from pathlib import Path
from typing import Any

import click

from sliceq import Client
from sliceq_cli.jobs.describe import ending_line

_JOBS: list[tuple[str, str, str, dict[str, Any], str]] = [
    ("hello", "cpu-4", "--each-host", {"each_host": True}, "echo rank $NODE_RANK of $NNODES on $SLICEQ_HOST"),
    (
        "squares",
        "cpu-1",
        "--array 1-6%3",
        {"array": "1-6%3"},
        "echo $((SLICEQ_INDEX * SLICEQ_INDEX)) > sq$SLICEQ_INDEX",
    ),
    ("sum", "cpu-1", "--after squares", {"after": "squares"}, "echo the sum is $(($(cat sq* | paste -sd+)))"),
    ("broken", "cpu-1", "", {}, "echo no data here; exit 3"),
]


def play_jobs(client: Client, folder: Path) -> None:
    click.echo("\n2. Real jobs, on two agents that each stand for a host of 2 cores.\n")
    for id_, type_, flags, options, line in _JOBS:
        command = ["sh", "-c", line]
        click.echo(" ".join(filter(None, (f"$ sliceq submit {id_} --type {type_}", flags, "--", shlex.join(command)))))
        client.submit_job(id_, type_, command, workdir=folder, **options)
    for id_, _, _, options, _ in _JOBS:
        click.echo(f"\n{ending_line(job := client.wait_for_end(id_))}")
        for rank in range(0 if job.tasks else 2 if options.get("each_host") else 1):
            click.echo(f"$ sliceq logs {id_}" + f" --rank {rank}" * bool(rank))
            click.echo(b"".join(client.logs(id_, rank=rank)), nl=False)
