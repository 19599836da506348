"""Replays public job traces through `sliceq simulate`'s own code, and prints how well it scheduled.

    python -m benchmarks.traces FOLDER [itp|philly|philly_busy|itp_turns|philly_turns]

FOLDER holds itp-raw-traces.tar.gz and philly_df_schedule.csv.gz; docs/measurements.md says where they are from.
"""

import csv
import gzip
import io
import json
import sys
import tarfile
import tempfile
import time
from pathlib import Path

from sliceq.model.fleet import Fleet
from sliceq.parsing.files import read_fleet_file
from sliceq.simulation.run import run_workload
from sliceq.simulation.summary import Summary, figures_of
from sliceq.simulation.workload import Arrival, read_workload


def itp_jobs(folder: Path) -> list[list[str]]:
    """Each file is one project."""
    with tarfile.open(folder / "itp-raw-traces.tar.gz") as archive:
        return [
            [f"j{number}", row["submission_time"], row["duration"], row["num_gpu"], name.removesuffix(".csv")]
            for name in sorted(archive.getnames())
            if name.endswith(".csv")
            for number, row in enumerate(csv.DictReader(io.TextIOWrapper(archive.extractfile(name))))
        ]


def philly_rows(folder: Path) -> list[dict[str, str]]:
    with gzip.open(folder / "philly_df_schedule.csv.gz", "rt") as file:
        return list(csv.DictReader(file))


def _philly_jobs(rows: list[dict[str, str]]) -> list[list[str]]:
    return [[f"j{number}", row["submit_time"], row["run_time"], row["gpu_num"], "p"] for number, row in enumerate(rows)]


def load(jobs: list[list[str]], **pool: object) -> tuple[dict[str, Fleet], list[Arrival]]:
    with tempfile.TemporaryDirectory() as scratch:
        fleet, workload = Path(scratch, "fleet.json"), Path(scratch, "jobs.csv")
        fleet.write_text(json.dumps({"locations": {"lab": {"pools": {"gpu": pool}}}}))
        rows = (",".join([*job, str("turnSeconds" in pool)]) + "\n" for job in jobs)
        workload.write_text("id,submit,duration,chips,project,resumable\n" + "".join(rows))
        fleets = read_fleet_file(fleet)
        return fleets, read_workload(workload, fleets)


def replay(jobs: list[list[str]], **pool: object) -> tuple[Summary, float]:
    """The summary, and the seconds that it took, reading included."""
    started = time.perf_counter()
    summary = run_workload(*load(jobs, **pool), None, print)
    return summary, time.perf_counter() - started


def itp(folder: Path) -> dict[str, float]:
    return _on_hosts_of_eight(itp_jobs(folder), 160)


def _on_hosts_of_eight(jobs: list[list[str]], hosts: int, **pool: object) -> dict[str, float]:
    summary, seconds = replay(jobs, chipsPerHost=8, racks={"r": {"hosts": f"h[1-{hosts}]"}}, **pool)
    large = figures_of([job for job in summary.jobs.values() if job.chips > 8])
    return {**summary.totals(), "largeMeanWaitSeconds": large["meanWaitSeconds"], "seconds": seconds}


def philly(folder: Path) -> dict[str, float]:
    rows = philly_rows(folder)
    summary, seconds = replay(_philly_jobs(rows), chipsPerHost=1, backfill=False, racks={"r": {"hosts": "h[1-2490]"}})
    pairs = zip(summary.jobs.values(), rows, strict=True)
    differing = sum(job.wait != float(row["wait_time"]) * 1000 for job, row in pairs)
    return {**summary.totals(), "rowsThatDiffer": differing, "seconds": seconds}


def philly_busy_jobs(folder: Path) -> list[list[str]]:
    """October and November."""
    return _philly_jobs([row for row in philly_rows(folder) if 1506816000 <= int(row["submit_time"]) < 1512086400])


def philly_busy(folder: Path) -> dict[str, float]:
    return _on_hosts_of_eight(philly_busy_jobs(folder), 256)


def itp_turns(folder: Path) -> dict[str, float]:
    """Every job is resumable, and each restart costs 120 s."""
    return _on_hosts_of_eight(itp_jobs(folder), 160, turnSeconds=3600)


def philly_turns(folder: Path) -> dict[str, float]:
    return _on_hosts_of_eight(philly_busy_jobs(folder), 256, turnSeconds=3600)


if __name__ == "__main__":
    for benchmark in (itp, philly, philly_busy, itp_turns, philly_turns):
        if not sys.argv[2:] or benchmark.__name__ in sys.argv[2:]:
            print(benchmark.__name__, json.dumps(benchmark(Path(sys.argv[1]))))
