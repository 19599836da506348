"""`--to-topic`."""

import dataclasses
import tempfile

import click

from sliceq.log.history.publishing import publish_events
from sliceq.log.history.selection import Selection
from sliceq_cli.operate.log_options import Log
from sliceq_cli.output import print_json


def republish(log: Log, selection: Selection, topic: str, partitions: int, dry_run: bool, as_json: bool) -> None:
    count = 0
    with tempfile.TemporaryFile() as picked:  # so that a damaged log publishes nothing

        def feed(record: bytes, where: str) -> None:
            nonlocal count
            if selection.picks(record, where):
                picked.write(record + b"\n")
                count += 1

        log.read(feed, selection.since)
        picked.seek(0)
        if not dry_run:
            publish_events(
                dataclasses.replace(log.cluster, new_partitions=partitions), topic, map(bytes.rstrip, picked)
            )
    if as_json:
        print_json({"topic": topic, "events": count, "dryRun": dry_run})
    else:
        click.echo(f"{'Would publish' if dry_run else 'Published'} {count:,} events to {topic}.")
