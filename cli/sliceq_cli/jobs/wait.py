"""`sliceq wait`."""

import sys
import time
from functools import partial

import click

from sliceq import Client, ResourceView, State, TimedOut
from sliceq.client.client import has_reached, has_succeeded
from sliceq.model.lifecycle import OVER
from sliceq_cli.jobs.describe import live_status
from sliceq_cli.jobs.filters import STATE, mine_option
from sliceq_cli.jobs.selection import attempt, is_one, report, report_each, select
from sliceq_cli.options import Duration, is_typed, json_flag, with_client


def await_state(client: Client, name: str, state: str, timeout: float | None) -> ResourceView:
    """The last line is left to the caller, as in `await_end`."""
    with live_status() as show:
        return client.wait(
            name, state, timeout=timeout, on_change=lambda now: None if has_reached(now, State(state)) else show(now)
        )


def await_end(client: Client, name: str, timeout: float | None) -> ResourceView:
    with live_status() as show:
        return client.wait_for_end(
            name, timeout=timeout, on_change=lambda now: None if now.state in OVER else show(now)
        )


def _has_failed(resource: ResourceView) -> bool:
    return not has_succeeded(resource) if resource.is_job else resource.state is State.FAILED


@click.command()
@click.argument("names", metavar="[NAME]...", nargs=-1)
@click.option("--state", type=STATE, default="ACTIVE", metavar="STATE", help="DELETING waits until it is gone.")
@click.option("--end", is_flag=True, help="Wait until it is over instead, and exit with 1 unless its job succeeded.")
@mine_option
@click.option("--timeout", type=Duration(), help="Exit with status 3 after this long.")
@json_flag
@with_client
def wait(
    client: Client, names: tuple[str, ...], state: str, end: bool, mine: bool, timeout: float | None, as_json: bool
) -> None:
    """Wait until each request has reached a state, or has ended. --mine and --owner take the live ones."""
    if end and is_typed("state"):
        raise click.UsageError("--end and --state exclude each other.")
    began = time.monotonic()

    def one(name: str, timeout: float | None) -> ResourceView:
        return await_end(client, name, timeout) if end else await_state(client, name, state, timeout)

    def in_the_time_left(name: str) -> ResourceView:
        try:
            return one(name, timeout and max(0, began + timeout - time.monotonic()))
        except TimedOut:
            raise TimedOut(f"{name} is not {'over' if end else state} after {timeout:g}s") from None

    if is_one(names, mine):
        reached = [one(names[0], timeout)]
        report(reached[0], as_json)
    else:
        chosen = [name for some in reversed(select(client, names, mine, timeout=timeout)) for name in some]
        reached = report_each(map(partial(attempt, in_the_time_left), chosen), as_json)
    if end and any(map(_has_failed, reached)):
        sys.exit(1)
