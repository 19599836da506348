import json
import subprocess
import time

from dask_jobqueue import SLURMCluster
from distributed import Client


def workers(*flags):
    return len(subprocess.check_output(["squeue", "-h", "-n", "dask-worker", *flags]).splitlines())


scheduler = {"host": "127.0.0.1", "dashboard_address": None, "dashboard": False}
worker = ["--no-dashboard", "--host", "127.0.0.1"]
with (
    SLURMCluster(
        cores=1, memory="1GB", nanny=False, log_directory="logs", scheduler_options=scheduler, worker_extra_args=worker
    ) as cluster,
    Client(cluster) as client,
):
    cluster.scale(2)
    client.wait_for_workers(2, timeout=100)
    running, total = workers("-t", "R"), client.submit(sum, client.map(pow, range(10), [2] * 10)).result()
    cluster.scale(0)
    deadline = time.monotonic() + 40
    while workers() and time.monotonic() < deadline:
        time.sleep(0.5)
    print(json.dumps({"running": running, "total": total, "left": workers()}))
