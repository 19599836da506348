"""What squeue, sacct, scancel and scontrol have in common: finding jobs."""

import sys
import time
from collections.abc import Iterable
from typing import Any

from sliceq_slurm.cluster import Cluster
from sliceq_slurm.reading.arguments import Options, listed
from sliceq_slurm.reading.ids import JobId, hosts_in
from sliceq_slurm.reading.partitions import pools_called
from sliceq_slurm.showing.jobs import Line, matching

MIN_JOB_AGE_SECONDS = 300
"""For how long a job that has ended is in a listing of the whole queue."""


def recently() -> int:
    return int((time.time() - MIN_JOB_AGE_SECONDS) * 1000)


def _pools_meant(cluster: Cluster, partitions: list[str]) -> set[str]:
    """With the names themselves, since a job can outlast its pool."""
    pools = cluster.pools() if partitions else []
    return {*partitions, *(pool.name for name in partitions for pool in pools_called(pools, name))}


def lines_of(cluster: Cluster, ids: list[JobId] | None, options: Options, **filters: Any) -> list[Line]:
    """With no `ids`, of all jobs."""
    owners = [cluster.me()] if "me" in options else cluster.owners(listed(options, "user"))
    filters |= {"owner": owners, "name": [*listed(options, "name"), *filter(None, [options.get("name")])]}
    jobs = cluster.jobs(**filters) if ids is None else cluster.jobs_with(ids, **filters)
    now = int(time.time() * 1000)
    pools = _pools_meant(cluster, listed(options, "partition"))
    return matching((Line(job, now) for job in jobs), options, pools, set(hosts_in(options.get("nodelist", ""))))


def print_all(lines: Iterable[str]) -> None:
    sys.stdout.write("".join(f"{line}\n" for line in lines))
