"""The main job, end to end, with librdkafka as producer and consumer."""

import csv
import io
import json
import math
import subprocess
import tarfile
from collections import Counter

import pytest

from sliceq import Client
from tests.support.auditor import Auditor
from tests.support.builders import create, location, pool
from tests.support.processes import eventually, metric
from tests.support.up import Up

JOBS = 2000
SPEED_UP = 100_000


def first_jobs(archive):
    with tarfile.open(archive) as files:
        jobs = [
            {**row, "project": member.name.rpartition("/")[2].removesuffix(".csv")}
            for member in files
            if member.name.endswith(".csv") and "/." not in member.name
            for row in csv.DictReader(io.TextIOWrapper(files.extractfile(member)))
        ]
    return sorted(jobs, key=lambda job: float(job["submission_time"]))[:JOBS]


def record(number, job):
    chips = int(job["num_gpu"])
    size = chips if chips <= 8 else 8 * math.ceil(chips / 8)
    return json.dumps(
        create(f"job-{number}", f"gpu-{size}", project=job["project"], max_run=float(job["duration"]) / SPEED_UP)
    )


def kcat(up, *arguments, lines=()):
    command = ["kcat", "-b", up.kafka, *arguments]
    return subprocess.run(
        command, input="\n".join(lines), text=True, capture_output=True, check=True, timeout=120
    ).stdout


def read_events(up):
    output = kcat(up, "-C", "-t", "sliceq.events", "-e", "-q", "-X", "isolation.level=read_committed")
    return [json.loads(line) for line in output.splitlines()]


def suspended(up):
    return metric(up.url, "sliceq_resources", state="SUSPENDED")


@pytest.mark.slow
def test_every_job_of_a_real_trace_runs_exactly_once_although_the_provisioner_is_killed(reference_data, tmp_path):
    records = [record(*each) for each in enumerate(first_jobs(reference_data / "traces/itp-raw-traces.tar.gz"))]
    fleet = {"lab": location({"gpu": pool(8)})}
    with Up(tmp_path, fleet) as up:
        kcat(up, "-P", "-t", "sliceq.requests", lines=records[: JOBS // 2])
        eventually(lambda: suspended(up) >= 100)
        assert suspended(up) < JOBS // 2
        up.child("provisioner").kill()
        kcat(up, "-P", "-t", "sliceq.requests", "-z", "zstd", lines=records[JOBS // 2 :])
        eventually(lambda: suspended(up) == JOBS, 200)

        events = read_events(up)
        paths = Auditor(events).paths
        assert Counter((path.count("ACTIVE"), path.count("SUSPENDED"), path[-1]) for path in paths.values()) == {
            (1, 1, "SUSPENDED"): JOBS
        }
        assert sum("WAITING_FOR_RESOURCES" in path for path in paths.values()) > JOBS // 2

        table = list(Client(up.url).list())
        assert {resource.name: [step.state for step in resource.history] for resource in table} == paths
        moves = Counter((e["data"]["from"], e["data"]["to"]) for e in events if "from" in e["data"])
        for (source, target), count in moves.items():
            labels = {"from": source, "to": target}
            eventually(lambda n=count, at=labels: metric(up.url, "sliceq_transition_seconds_count", **at) == n, 10)
        assert (metric(up.url, "sliceq_queue_depth"), metric(up.url, "sliceq_chips", state="free")) == (0, 64)

    with Up(tmp_path, fleet) as up:
        assert list(Client(up.url).list()) == table
        assert read_events(up) == events
        assert suspended(up) == JOBS
