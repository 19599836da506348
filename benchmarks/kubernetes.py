"""Jobs bound a second, through sliceq and through a loop that decides nothing: python -m benchmarks.kubernetes [JOBS]

Each gets a new cluster, with a Node for every four Jobs, and all the Jobs there and suspended. The clock runs from its
start until the scheduler has bound every pod. No kubelet runs, so no pod becomes ready.
"""

import asyncio
import json
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from sliceq_kubernetes.api import Api
from sliceq_kubernetes.deciding.objects import JOB, POD
from sliceq_kubernetes.deciding.plans import Verb, Write
from tests.support.kubernetes.cluster import Cluster, path_of
from tests.support.kubernetes.manifests import GATES, job
from tests.support.processes import metric
from tests.support.up import Up

AT_ONCE = 8
QUIET_SECONDS = 10


async def plain_loop(kubeconfig: Path) -> None:
    """Unsuspends each Job, and ungates each pod."""
    server, turns, seen = Api(kubeconfig), asyncio.Semaphore(AT_ONCE), set()

    async def patch(type_, name: str, spec: dict) -> None:
        async with turns:
            await server.write(Write(Verb.PATCH, type_, "team", name, {"spec": spec}))

    async def unsuspend_all() -> None:
        names = iter([each["metadata"]["name"] async for each in server.list(JOB)])

        async def work() -> None:
            for name in names:
                await patch(JOB, name, {"suspend": False, "template": {"spec": {"schedulingGates": GATES}}})

        await asyncio.gather(*(work() for _ in range(AT_ONCE)))

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(unsuspend_all())
        async for _, pod in server.watch(POD, "0"):
            if (name := pod["metadata"]["name"]) not in seen:
                seen.add(name)
                tasks.create_task(patch(POD, name, {"schedulingGates": []}))


@contextmanager
def filled_cluster(nodes: list[str], jobs: int):
    with tempfile.TemporaryDirectory() as folder, Cluster(Path(folder)) as cluster, ThreadPoolExecutor(4) as threads:
        kubeconfig = cluster.install_sliceq()
        cluster.start_controllers(calls_a_second=5000)
        cluster.add_namespace("team", "vision")
        list(threads.map(cluster.add_node, nodes))
        list(threads.map(lambda number: cluster.create(job(f"j{number}", chips=2), "team"), range(jobs)))
        cluster.until(lambda: time.sleep(1) or all(each["status"] for each in cluster.list("jobs")), 600)
        yield cluster, kubeconfig


def rate_of_binding(cluster: Cluster, jobs: int, start) -> float:
    query = {"watch": 1, "resourceVersion": 0, "fieldSelector": "spec.nodeName!="}
    with cluster.http.stream("GET", path_of("pods"), params=query, timeout=300) as changes:
        began, bound = time.perf_counter(), set()
        start()
        for line in changes.iter_lines():
            bound.add(json.loads(line)["object"]["metadata"]["name"])
            if len(bound) == jobs:
                return jobs / (time.perf_counter() - began)
    raise RuntimeError(f"the watch ended with {len(bound)} of {jobs} bound")


def main(jobs: int = 2000) -> None:
    nodes = [f"n{number}" for number in range(-(-jobs // 4))]
    with filled_cluster(nodes, jobs) as (cluster, kubeconfig):
        loop = [
            "env",
            "-C",
            Path(__file__).parents[1],
            sys.executable,
            "-m",
            "benchmarks.kubernetes",
            "loop",
            kubeconfig,
        ]
        plain = rate_of_binding(cluster, jobs, lambda: cluster.start("loop", loop))
    print(f"{jobs:,} Jobs on {len(nodes):,} Nodes\nplain loop  {plain:6.1f} Jobs bound a second", flush=True)

    pool = {"chipsPerHost": 8, "driver": {"kind": "kubernetes"}, "racks": {"all": {"hosts": nodes}}}
    with (
        filled_cluster(nodes, jobs) as (cluster, kubeconfig),
        Up(cluster.folder, {"lab": {"pools": {"h100": pool}}}, "--allow-unauthenticated") as up,
    ):
        urls = []
        ours = rate_of_binding(cluster, jobs, lambda: urls.append(cluster.start_sliceq("c", up.url, "lab", kubeconfig)))
        print(f"sliceq      {ours:6.1f} Jobs bound a second, {ours / plain:.2f} of the loop's rate", flush=True)
        time.sleep(2)
        writes = metric(urls[0], "sliceq_kubernetes_writes_total")
        time.sleep(QUIET_SECONDS)
        more = metric(urls[0], "sliceq_kubernetes_writes_total") - writes
        print(f"{writes / jobs:.2f} writes a Job, and {more:.0f} in the {QUIET_SECONDS} s that followed")


if __name__ == "__main__":
    if sys.argv[1:2] == ["loop"]:
        asyncio.run(plain_loop(Path(sys.argv[2])))
    else:
        main(*map(int, sys.argv[1:]))
