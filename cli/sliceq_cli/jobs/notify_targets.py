"""`sliceq notify-targets`."""

import click

from sliceq import Client
from sliceq_cli.options import json_flag, with_client
from sliceq_cli.output import print_json, print_table


@click.command()
@json_flag
@with_client
def notify_targets(client: Client, as_json: bool) -> None:
    """List where --notify-to can send your project's news."""
    targets = client.notify_targets()
    if as_json:
        print_json([target.model_dump() for target in targets])
    else:
        rows = [(each.name, each.kind, "yes" if each.default else "") for each in targets]
        print_table(["TARGET", "KIND", "DEFAULT"], rows)
