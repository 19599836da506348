"""The `simulate` command itself."""

from pathlib import Path
from typing import BinaryIO, TextIO

import click
from rich.progress import Progress

from sliceq_cli.options import FILE, json_flag, setting
from sliceq_cli.output import console, note, print_json, print_table


@click.command()
@click.argument("workload", type=FILE)
@setting("--fleet", type=FILE, required=True, help="The fleet file.")
@click.option("--events", type=click.File("wb", lazy=True), help="Write the events here, as JSON Lines.")
@click.option("--report", "page", type=click.File("w", "utf-8", lazy=True), help="Draw use and queue depth, as HTML.")
@json_flag
def simulate(workload: Path, fleet: Path, events: BinaryIO | None, page: TextIO | None, as_json: bool) -> None:
    """Run a workload on a virtual clock, with no broker.

    WORKLOAD is JSON Lines of commands, each with "at": SECONDS, or a CSV with the columns id, submit,
    duration and chips, and optionally project, tier, limit, priority and pool.
    """
    from sliceq.parsing.files import read_fleet_file
    from sliceq.simulation.run import run_workload
    from sliceq.simulation.workload import read_workload
    from sliceq_cli.simulate.report import report
    from sliceq_cli.simulate.tables import headline, tables

    fleets, terminal = read_fleet_file(fleet), console(stderr=True)
    with Progress(console=terminal, transient=True, disable=not terminal.is_terminal) as progress:
        reading = progress.add_task("Reading", total=None)
        arrivals = read_workload(workload, fleets)
        progress.remove_task(reading)
        if page:
            page.write("")  # a path that cannot be written should fail before the run, not after it
        tracked = progress.track(arrivals, description="Simulating")
        summary = run_workload(fleets, tracked, events, lambda warning: note(f"{workload}: {warning}"))
    if page:
        page.write(report(summary, workload.name))
    if as_json:
        print_json({**summary.totals(), "byProject": summary.by_project(), "bySize": summary.by_size()})
        return
    for table in tables(summary):
        print_table(*table)
        click.echo()
    click.echo(headline(summary))
