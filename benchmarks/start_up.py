"""How long a short command takes from start to exit, against a Python that only imports `http.client` and `json`.

python -m benchmarks.start_up [TRIES]
"""

import compileall
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import sliceq
import sliceq_cli
import sliceq_slurm
from sliceq import Client
from tests.support.hosts import Hosts, fleet_with_agents
from tests.support.processes import SLICEQ
from tests.support.slurm import Shell, shell_for
from tests.support.up import Up

TARGET = 2
BASELINE = [sys.executable, "-c", "import http.client, json"]
COMMANDS = {
    "get": [SLICEQ, "get", "waits"],
    "list": [SLICEQ, "list"],
    "why": [SLICEQ, "why", "waits"],
    "squeue": ["squeue"],
    # These come last, since they lengthen the queue.
    "submit": [SLICEQ, "submit", "--type", "gpu-1", "--", "true"],
    "sbatch": ["sbatch", "--gpus", "1", "--wrap", "true"],
}


def seconds_of(shell: Shell, command: list) -> tuple[float, float]:
    """On the clock, which includes the wait for status; and on a processor, which does not."""
    before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run(command, cwd=shell.folder, env=shell.variables, stdout=subprocess.DEVNULL, check=True)
    ended, after = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    return ended - began, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def report(shell: Shell, name: str, tries: int) -> None:
    """The baseline runs beside each try, so that both meet the same load."""
    rows = [(*seconds_of(shell, COMMANDS[name]), *seconds_of(shell, BASELINE)) for _ in range(tries)]
    clock, cpu, base_clock, base_cpu = map(statistics.median, zip(*rows, strict=True))
    print(
        f"{name}: {clock:.3f} s, {clock / base_clock:.2f} times the baseline's {base_clock:.3f} s; "
        f"in processor time, {cpu / base_cpu:.2f} times; the target is {TARGET}"
    )


def main(tries: int = 21) -> None:
    for package in (sliceq, sliceq_cli, sliceq_slurm):  # as pip does when it installs them
        compileall.compile_dir(package.__path__[0], quiet=1)
    fleet = {"lab": fleet_with_agents(["h1"], chips=1)}
    with tempfile.TemporaryDirectory() as name, Up(Path(name), fleet, "--allow-unauthenticated") as up:
        client = Client(up.url, project="vision", location="lab", owner="ada")
        shell = shell_for(client, up.url, Path(name))
        with Hosts(client, up.url, Path(name)) as hosts:
            for id_ in ("runs", "waits"):
                hosts.sh(id_, "sleep 3600")
            client.wait("runs")
            for command in COMMANDS:
                report(shell, command, tries)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
