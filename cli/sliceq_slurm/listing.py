"""What squeue, sacct, scancel and scontrol have in common: finding jobs."""

import sys
import time
from collections.abc import Iterable
from typing import Any

from sliceq.model.fleet import name_in
from sliceq_slurm.cluster import Cluster
from sliceq_slurm.reading.arguments import Options, listed
from sliceq_slurm.reading.ids import JobId, hosts_in
from sliceq_slurm.reading.partitions import pools_called
from sliceq_slurm.showing.jobs import Line, matching

MIN_JOB_AGE_SECONDS = 300
"""For how long a job that has ended is in a listing of the whole queue."""


def recently() -> int:
    return int((time.time() - MIN_JOB_AGE_SECONDS) * 1000)


def _partitions_meant(cluster: Cluster, names: list[str]) -> set[str]:
    """With the names themselves, since a job can outlast its partition."""
    if not names:
        return set()
    if (fleet := cluster.fleet()).queues:
        return {name_in(fleet.queues, name) or name for name in names}
    return {*names, *(pool.name for name in names for pool in pools_called(fleet.pools, name))}


def lines_of(cluster: Cluster, ids: list[JobId] | None, options: Options, **filters: Any) -> list[Line]:
    """With no `ids`, of all jobs."""
    owners = [cluster.me()] if "me" in options else cluster.owners(listed(options, "user"))
    filters |= {"owner": owners, "name": [*listed(options, "name"), *filter(None, [options.get("name")])]}
    jobs = cluster.jobs(**filters) if ids is None else cluster.jobs_with(ids, **filters)
    now = int(time.time() * 1000)
    partitions = _partitions_meant(cluster, listed(options, "partition"))
    return matching((Line(job, now) for job in jobs), options, partitions, set(hosts_in(options.get("nodelist", ""))))


def print_all(lines: Iterable[str]) -> None:
    sys.stdout.write("".join(f"{line}\n" for line in lines))
