"""`sliceq checkpoint`. Jobs call it in their loop, so it loads no views."""

import os

import click

from sliceq.client import Client
from sliceq_cli.options import json_flag, request_id_option, with_client
from sliceq_cli.output import print_json


@click.command()
@click.argument("name", required=False)
@request_id_option
@json_flag
@with_client
def checkpoint(client: Client, name: str | None, request_id: str | None, as_json: bool) -> None:
    """Say that a request's work so far is saved. Within a job or `run` it needs no NAME.

    Victims of a preemption are chosen for the least work lost, which counts from the last checkpoint.
    """
    if not (name := name or os.environ.get("SLICEQ_NAME")):
        raise click.UsageError("Give a NAME; only within a job or `run` can it be left out.")
    resource = client.submit({"checkpoint": {"name": client.full_name(name), "requestId": request_id}})
    if as_json:
        print_json(resource)
