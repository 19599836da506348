"""The demo's workload: published to Kafka as any program would, and followed through the API."""

import asyncio
import json
from concurrent.futures import Future
from pathlib import Path
from threading import Thread

import click
import httpx
from prometheus_client.parser import text_string_to_metric_families

from sliceq import Client
from sliceq.client.asking import Options, queued_resource
from sliceq.kafka.cluster import Cluster
from sliceq.model.lifecycle import FINISHED
from sliceq_cli.describe import event_line, print_resources
from sliceq_cli.output import console, print_table
from sliceq_cli.stack.stack import Stack

FLEET = Path(__file__).with_name("demo_fleet.yaml")

_WORKLOAD: list[tuple[str, str, str, Options]] = [
    ("vision", "train", "h100-16", {"max_run": 3}),
    ("speech", "tune", "h100-4", {"nodes": 2, "max_run": 2}),
    ("speech", "sweep", "h100-8", {"tier": "spot"}),
    ("vision", "pretrain", "h100-32", {"max_run": 2}),
    ("speech", "impatient", "h100-24", {"valid_until": 1.5}),
    ("vision", "too-big", "h100-64", {}),
]
_MISSPELT = {"relaese": {"name": "projects/vision/locations/lab-a/queuedResources/train"}}


def play(stack: Stack, topic: str) -> None:
    click.echo(f"Ready at {stack.url}, with 4 hosts of 8 chips and a simulated driver.")
    click.echo(f"Publishing {len(_WORKLOAD)} requests and one misspelt record to {topic} at {stack.kafka}.\n")
    asyncio.run(_publish(stack.cluster, topic))
    client = Client(stack.url)
    client.project = client.location = None  # the user's own settings do not apply to the demo
    shown: Future[None] = Future()
    Thread(target=_show_events, args=(client, shown), daemon=True).start()
    stack.keep_running(until=shown.done)
    shown.result()
    for project, id_, _, _ in _WORKLOAD:
        name = f"projects/{project}/locations/lab-a/queuedResources/{id_}"
        next(resource for resource in client.follow(name) if resource.state in FINISHED)
    click.echo("\n$ sliceq list")
    print_resources(list(client.list()))
    click.echo("\nTime per transition, from sliceq_transition_seconds at /metrics:")
    _print_transitions(httpx.get(f"{stack.url}/metrics", trust_env=False).text)
    click.echo("\nDone. To watch a larger workload in the console: sliceq demo --keep")
    click.echo("To keep a system of your own running: sliceq up --fleet FILE --data DIR")


async def _publish(cluster: Cluster, topic: str) -> None:
    records: list[object] = [
        {
            "create": {
                "parent": f"projects/{project}/locations/lab-a",
                "queuedResourceId": id_,
                "queuedResource": queued_resource(accelerator_type, **options),
            }
        }
        for project, id_, accelerator_type, options in _WORKLOAD
    ]
    async with cluster.producer() as producer:
        for record in [*records, _MISSPELT]:
            await producer.send_and_wait(topic, json.dumps(record).encode(), key=b"demo")


def _show_events(client: Client, shown: Future[None]) -> None:
    terminal, unfinished = console(), len(_WORKLOAD)
    try:
        for event in client.watch(from_start=True):
            if line := event_line(event):
                terminal.print(line, soft_wrap=True)
            unfinished -= event.data.get("to") in FINISHED
            if not unfinished:
                break
        shown.set_result(None)
    except Exception as error:
        shown.set_exception(error)


def _print_transitions(metrics: str) -> None:
    (family,) = (each for each in text_string_to_metric_families(metrics) if each.name == "sliceq_transition_seconds")
    counts, sums = (
        {(s.labels["from"], s.labels["to"]): s.value for s in family.samples if s.name.endswith(suffix)}
        for suffix in ("_count", "_sum")
    )
    rows = [(*move, f"{count:g}", f"{sums[move] / count:.2f}s") for move, count in counts.items() if count]
    print_table(["FROM", "TO", "COUNT", "MEAN"], rows)
