"""The demo: requests for simulated GPUs, published to Kafka as any program would, and then real jobs on agents."""

import asyncio
import dataclasses
import json
import shlex
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from threading import Thread
from typing import Any

import click
import httpx2
from prometheus_client.parser import text_string_to_metric_families

from sliceq import Client
from sliceq.api.queued_resources import Options, queued_resource
from sliceq.log.kafka.cluster import Cluster
from sliceq.model.lifecycle import FINISHED
from sliceq.parsing.files import read_fleet_file
from sliceq_cli.jobs.describe import ending_line
from sliceq_cli.jobs.listing import as_summaries, print_summaries
from sliceq_cli.jobs.watch import event_line
from sliceq_cli.output import console, print_table
from sliceq_cli.stack.settings import Agents, StackSettings
from sliceq_cli.stack.stack import Stack

_LOCATION = "lab-a"
_FLEET = Path(__file__).with_name("tour_fleet.yaml")

_WORKLOAD: list[tuple[str, str, str, Options]] = [
    ("vision", "train", "h100-16", {"max_run": 3}),
    ("speech", "tune", "h100-4", {"nodes": 2, "max_run": 2}),
    ("speech", "sweep", "h100-8", {"tier": "spot"}),
    ("vision", "pretrain", "h100-32", {"max_run": 2}),
    ("speech", "impatient", "h100-24", {"valid_until": 1.5}),
    ("vision", "too-big", "h100-64", {}),
]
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
"""These really run. Each is shown as the command line that would submit it."""
_MISSPELT = {"relaese": {"name": "projects/vision/locations/lab-a/queuedResources/train"}}


def play(settings: StackSettings) -> None:
    """With tokens, since whoever can submit a job runs it as us."""
    fleets = read_fleet_file(_FLEET)
    agents = Agents(_LOCATION, fleets[_LOCATION].pools["cpu"].hosts)
    with Stack(dataclasses.replace(settings, agents=agents)) as stack:
        click.echo("Starting Kafka, admission, the provisioner, status and two agents ...")
        stack.start(fleets)
        click.echo(f"Ready at {stack.url}.")
        client = Client(stack.url, token=stack.token)
        client.project = client.location = None  # the user's own settings do not apply to the demo
        _play_requests(stack, client)
        client.project, client.location = "vision", _LOCATION
        _meanwhile(stack, lambda: _play_jobs(client, settings.data))
        client.project = None
        click.echo("\n$ sliceq list --all")
        print_summaries(as_summaries(client.read_list(whole_arrays=True, in_short=True)))
        click.echo("\nTime per transition, from sliceq_transition_seconds at /metrics:")
        _print_transitions(httpx2.get(f"{stack.url}/metrics", trust_env=False).text)
        click.echo("\nDone. To watch a larger workload in the console: sliceq demo --keep")
        click.echo("To run jobs of your own on this machine: sliceq up --this-host --data DIR")


def _meanwhile(stack: Stack, work: Callable[[], None]) -> None:
    """The stack needs this thread, to restart what dies and to hear Ctrl-C."""
    done: Future[None] = Future()

    def run() -> None:
        try:
            work()
            done.set_result(None)
        except Exception as error:
            done.set_exception(error)

    Thread(target=run, daemon=True).start()
    stack.keep_running(until=done.done)
    done.result()


def _play_requests(stack: Stack, client: Client) -> None:
    topic = stack.cluster.name("requests")
    click.echo("\n1. Who goes first, on 4 simulated hosts of 8 GPUs.")
    click.echo(f"Publishing {len(_WORKLOAD)} requests and one misspelt record to {topic} at {stack.kafka}.\n")
    asyncio.run(_publish(stack.cluster, topic))
    _meanwhile(stack, lambda: _show_events(client))


async def _publish(cluster: Cluster, topic: str) -> None:
    records: list[object] = [
        {
            "create": {
                "parent": f"projects/{project}/locations/{_LOCATION}",
                "queuedResourceId": id_,
                "queuedResource": queued_resource(accelerator_type, **options),
            }
        }
        for project, id_, accelerator_type, options in _WORKLOAD
    ]
    async with cluster.producer() as producer:
        for record in [*records, _MISSPELT]:
            await producer.send_and_wait(topic, json.dumps(record).encode(), key=b"demo")


def _show_events(client: Client) -> None:
    terminal, unfinished = console(), len(_WORKLOAD)
    for event in client.watch(from_start=True):
        if line := event_line(event):
            terminal.print(line, soft_wrap=True)
        unfinished -= event.data.get("to") in FINISHED
        if not unfinished:
            return


def _print_transitions(metrics: str) -> None:
    (family,) = (each for each in text_string_to_metric_families(metrics) if each.name == "sliceq_transition_seconds")
    counts, sums = (
        {(s.labels["from"], s.labels["to"]): s.value for s in family.samples if s.name.endswith(suffix)}
        for suffix in ("_count", "_sum")
    )
    rows = [(*move, f"{count:g}", f"{sums[move] / count:.2f}s") for move, count in counts.items() if count]
    print_table(["FROM", "TO", "COUNT", "MEAN"], rows)


def _play_jobs(client: Client, folder: Path) -> None:
    click.echo("\n2. Real jobs, on two agents that each stand for a host of 2 cores.\n")
    for id_, type_, flags, options, line in _JOBS:
        command = ["sh", "-c", line]
        click.echo(" ".join(filter(None, (f"$ sliceq submit {id_} --type {type_}", flags, "--", shlex.join(command)))))
        client.submit_job(id_, type_, command, workdir=folder, **options)
    for id_, _, _, options, _ in _JOBS:
        job = client.wait_for_end(id_)
        click.echo(f"\n{ending_line(job)}")
        if job.tasks:
            continue
        for rank in range(2 if options.get("each_host") else 1):
            click.echo(f"$ sliceq logs {id_} --rank {rank}" if rank else f"$ sliceq logs {id_}")
            click.echo(b"".join(client.logs(id_, rank=rank)), nl=False)
