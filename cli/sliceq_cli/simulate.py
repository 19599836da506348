"""`sliceq simulate`."""

from pathlib import Path
from typing import BinaryIO

import click

from sliceq_cli.options import FILE, json_flag, setting
from sliceq_cli.output import note, print_json, print_table, span


@click.command()
@click.argument("workload", type=FILE)
@setting("--fleet", type=FILE, required=True, help="The fleet file.")
@click.option("--events", type=click.File("wb", lazy=True), help="Write the events here, as JSON Lines.")
@json_flag
def simulate(workload: Path, fleet: Path, events: BinaryIO | None, as_json: bool) -> None:
    """Run a workload on a virtual clock, with no broker.

    WORKLOAD is JSON Lines of commands, each with "at": SECONDS, or a CSV with the columns id, submit,
    duration and chips, and optionally project, tier, limit, priority and pool.
    """
    from sliceq.parsing.files import read_fleet_file
    from sliceq.simulation.run import run_workload
    from sliceq.simulation.workload import read_workload

    fleets = read_fleet_file(fleet)
    arrivals = read_workload(workload, fleets)
    totals = run_workload(fleets, arrivals, events, lambda warning: note(f"{workload}: {warning}")).to_json()
    if as_json:
        print_json(totals)
        return
    print_table(
        None,
        [
            ("Jobs", totals["jobs"]),
            ("Started", totals["started"]),
            ("Refused", totals["refused"]),
            ("Mean wait", span(totals["meanWaitSeconds"])),
            ("p99 wait", span(totals["p99WaitSeconds"])),
            ("Longest wait", span(totals["maxWaitSeconds"])),
            ("Utilization", f"{totals['utilization']:.1%}"),
            ("Preemptions", totals["preemptions"]),
        ],
    )
