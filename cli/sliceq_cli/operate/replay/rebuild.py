"""`--rebuild-state`."""

import dataclasses
import sys
from collections.abc import Callable
from pathlib import Path

import click

from sliceq.log.kafka.cluster import Cluster, Topic
from sliceq.log.kafka.failures import run_once
from sliceq.log.kafka.topics import count_partitions, prepare_topics
from sliceq.log.repair.rebuild import PartitionRebuild
from sliceq.log.repair.restore import Restore
from sliceq.model.errors import some
from sliceq_cli.operate.log_options import Log
from sliceq_cli.output import note, print_json, print_table, progress_bar

_CHANGES_SHOWN = 50


def rebuild_state(log: Log, partitions: int, dry_run: bool, yes: bool, as_json: bool) -> None:
    def may_write() -> bool:
        return not dry_run and (yes or not sys.stdin.isatty() or click.confirm("Go ahead?", abort=True, err=True))

    if log.file:
        _restore(dataclasses.replace(log.cluster, new_partitions=partitions), log.file, may_write, as_json)
    else:
        _rebuild(log.cluster, may_write, as_json)


def _rebuild(cluster: Cluster, may_write: Callable[[], bool], as_json: bool) -> None:
    partitions = run_once(cluster, count_partitions(cluster, Topic.EVENTS))
    run_once(cluster, prepare_topics(dataclasses.replace(cluster, new_partitions=partitions)))  # `state` may be gone
    changes, damaged = [], []
    with progress_bar("Reading the log") as progress:
        for partition in range(partitions):
            rebuild = PartitionRebuild(cluster, partition)
            if found := run_once(cluster, rebuild.preview()):
                damaged.append(rebuild)
                changes += [(partition, each.action, each.key.decode(errors="replace")) for each in found]
            progress((partition + 1) / partitions)
    if changes and not as_json:
        print_table(["PARTITION", "CHANGE", "KEY"], changes[:_CHANGES_SHOWN])
        click.echo(f"{len(changes):,} records of the state topic differ from the log.")
    if rewritten := bool(damaged and may_write()):
        for rebuild in damaged:
            run_once(cluster, rebuild.rewrite())
    if as_json:
        listed = [dict(zip(("partition", "change", "key"), change, strict=True)) for change in changes]
        print_json({"changes": listed, "rewritten": rewritten})
    elif rewritten:
        click.echo("Rewritten. A provisioner that is running exits at its next write, and restores when restarted.")
    else:
        click.echo("Nothing was rewritten." if changes else "The state topic agrees with the log.")


def _restore(cluster: Cluster, export: Path, may_write: Callable[[], bool], as_json: bool) -> None:
    restore = Restore(cluster, export)
    with progress_bar("Checking the export") as progress:
        restore.check_export(progress)
    locations, events = restore.replay.locations, restore.replay.events
    records = sum(location.record_count() for location in locations.values())
    note(f"{export} has {events:,} events of {some(list(locations))}, which make {records:,} records of state.")
    if restored := may_write():
        with progress_bar("Restoring") as progress:
            restore.run(progress)
        for advice in restore.advice():
            note(advice)
    if as_json:
        print_json({"events": events, "locations": list(locations), "records": records, "rewritten": restored})
    else:
        click.echo(f"Restored to {cluster.name('*')} at {cluster.bootstrap}." if restored else "Nothing was written.")
