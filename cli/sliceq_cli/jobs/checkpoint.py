"""`sliceq checkpoint`. Jobs call it in their loop, so it loads no views."""

import os

import click

from sliceq.client.connection import Connection
from sliceq_cli.options import json_flag, request_id_option, with_connection
from sliceq_cli.output import print_json


@click.command()
@click.argument("name", required=False)
@request_id_option
@json_flag
@with_connection
def checkpoint(connection: Connection, name: str | None, request_id: str | None, as_json: bool) -> None:
    """Say that a request's work so far is saved. Within a job or `run` it needs no NAME.

    Victims of a preemption are chosen for the least work lost, which counts from the last checkpoint.
    """
    if not (name := name or os.environ.get("SLICEQ_NAME")):
        raise click.UsageError("Give a NAME; only within a job or `run` can it be left out.")
    resource = connection.submit({"checkpoint": {"name": connection.full_name(name), "requestId": request_id}})
    if as_json:
        print_json(resource)
