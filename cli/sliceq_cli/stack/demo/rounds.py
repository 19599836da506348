"""The workload of `demo --keep`: some long work, and a round of short work that repeats for ever."""

import time
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple, Unpack

import click

from sliceq import Client, SliceqError
from sliceq.api.queued_resources import Options, queued_resource
from sliceq_cli.output import note
from sliceq_cli.stack.stack import Stack

FLEET = Path(__file__).with_name("rounds_fleet.yaml")
LOCATION = "lab-a"
ROUND_SECONDS = 240

_DAY = 86400


class Cue(NamedTuple):
    at: float
    """Seconds from the start."""
    command: dict[str, Any]
    remark: str | None = None


def _ask(name: str, owner: str, accelerator_type: str, **options: Unpack[Options]) -> dict[str, Any]:
    project, id_ = name.split("/")
    body = queued_resource(accelerator_type, **options)
    parent = f"projects/{project}/locations/{LOCATION}"
    return {"owner": owner, "create": {"parent": parent, "queuedResourceId": id_, "queuedResource": body}}


def _set_host(host: str, state: str, reason: str) -> dict[str, Any]:
    return {"setHost": {"location": LOCATION, "host": host, "state": state, "reason": reason}}


def _opening() -> list[dict[str, Any]]:
    return [
        _set_host("gpu27", "DRAINING", "firmware update"),
        _set_host("gpu28", "DOWN", "ECC errors on chip 3"),
        _ask("vision/pretrain", "trainer", "h100-64", max_run=30 * _DAY),
        _ask("robotics/policy", "release-bot", "h100-16", tier="reserved", max_run=30 * _DAY),
        _ask("speech/transcribe", "batch", "h100-8", max_run=30 * _DAY),
        _ask("speech/notebook", "jupyter", "h100-2"),
        _ask("robotics/notebook", "jupyter", "h100-4"),
        _ask("vision/embed", "batch", "a100-8", same_rack=True),
        _ask("speech/align", "batch", "a100-8", same_rack=True),
    ]


def _round(n: int) -> list[Cue]:
    sweeps = [
        Cue(0, _ask(f"speech/sweep-{n}{letter}", "tuner", "h100-16", tier="spot", requeue=True, max_run=60))
        for letter in "abcde"
    ]
    return [
        Cue(0, _ask(f"language/finetune-{n}", "trainer", "h100-48", max_run=110)),
        Cue(0, _ask(f"vision/segment-{n}", "trainer", "h100-32", max_run=90)),
        *sweeps,
        Cue(
            1,
            _ask(f"language/big-run-{n}", "trainer", "h100-128", max_run=60),
            f"A hold: language/big-run-{n} needs a whole block, so its hosts are kept for it as they empty.",
        ),
        Cue(
            2,
            _ask(f"robotics/grasp-{n}", "simulator", "a100-8", same_rack=True, relax_after=45, max_run=150),
            f"A relaxing constraint: robotics/grasp-{n} wants one rack, and settles for two after 45 seconds.",
        ),
        Cue(3, _ask(f"speech/distil-{n}", "trainer", "h100-32", max_run=30, valid_until=100)),
        Cue(
            8,
            _ask(f"vision/eval-{n}", "ci", "h100-16", max_run=25),
            f"Preemption: vision/eval-{n} takes chips from a spot sweep, which gets 10 seconds' notice and requeues.",
        ),
        Cue(20, _ask(f"robotics/replay-{n}", "simulator", "h100-8", max_run=120, valid_until=80)),
        Cue(
            70,
            _ask(f"language/smoke-test-{n}", "ci", "h100-8", max_run=20),
            f"Backfill: language/smoke-test-{n} passes big-run-{n}, because it will be done before the hold is due.",
        ),
        Cue(130, _ask(f"vision/ablate-{n}", "tuner", "h100-16", nodes=2, max_run=50)),
        Cue(140, _ask(f"language/rank-{n}", "batch", "h100-32", max_run=50)),
    ]


def cues() -> Iterator[Cue]:
    """In order of time, without end."""
    yield from (Cue(0, command) for command in _opening())
    for n in count(1):
        yield from (cue._replace(at=cue.at + (n - 1) * ROUND_SECONDS) for cue in _round(n))


def play_for_ever(stack: Stack) -> None:
    """In real time, until a signal comes."""
    click.echo(f"The console is at {stack.url}/ and the workload repeats every {ROUND_SECONDS // 60} minutes.")
    click.echo(f"For commands in another terminal: export SLICEQ_URL={stack.url}\nCtrl-C stops it.\n")
    last = 0.0
    with Client(stack.url) as client:
        for cue in cues():
            _pause(stack, cue.at - last)
            last = cue.at
            try:
                client.submit(cue.command)
            except SliceqError as error:  # a visitor may have changed the fleet, or stopped a service
                note(f"The workload skips a step: {error}")
            else:
                if cue.remark:
                    click.echo(cue.remark)


def _pause(stack: Stack, seconds: float) -> None:
    end = time.monotonic() + seconds
    stack.keep_running(until=lambda: time.monotonic() >= end)
