"""`sliceq upgrade`."""

import click

from sliceq import SliceqError
from sliceq.model.formats import FIRST, LATEST
from sliceq_cli.kafka_options import SecurityFlags
from sliceq_cli.on_call.options import cluster_of, kafka_options
from sliceq_cli.options import json_flag
from sliceq_cli.output import print_json, print_table


def raised_line(previous: int) -> str:
    what = f"Raised this system from format {previous} to" if previous < LATEST else "Brought every partition to"
    return f"{what} format {LATEST}. There is no way back: a release that reads less cannot run it any more."


@click.command()
@click.option("--dry-run", is_flag=True, help="Check the services, and change nothing.")
@json_flag
@kafka_options
def upgrade(kafka: str, topic_prefix: str, kafka_flags: SecurityFlags, dry_run: bool, as_json: bool) -> None:
    """Raise the system's format level, once every running service can read it. There is no way back."""
    from sliceq.kafka.levels import system_level
    from sliceq.kafka.once import run_once
    from sliceq.repair.upgrade import obstacle, partition_levels, partitions_behind, raise_level, running_services

    cluster = cluster_of(kafka, topic_prefix, kafka_flags)
    levels = run_once(cluster, partition_levels(cluster))
    services = run_once(cluster, running_services(cluster))
    previous, problem = system_level(levels) or FIRST, obstacle(services, levels)
    if services and not as_json:
        print_table(["SERVICE", "PROCESS", "READS"], services)
    if raised := bool(partitions_behind(levels)) and not (problem or dry_run):
        run_once(cluster, raise_level(cluster, levels))
    if as_json:
        formats = {"format": LATEST if raised else previous, "previousFormat": previous, "latestFormat": LATEST}
        print_json({**formats, "raised": raised, "services": [each._asdict() for each in services]})
    if problem:
        raise SliceqError(problem)
    if as_json:
        return
    if raised:
        click.echo(raised_line(previous))
    elif partitions_behind(levels):
        click.echo(
            f"Would raise this system from format {previous} to {LATEST}, with no way back. Nothing was changed."
        )
    else:
        click.echo(f"This system is at format {LATEST} already. Nothing was changed.")
