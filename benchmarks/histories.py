"""Whether `simulate` takes time and memory in proportion to the rows of a history.

    python -m benchmarks.histories [ROWS]

It runs the command on a tenth of ROWS (a million) and on all, at the same load, and prints the ratio of the costs
of a row. 1.0 is in proportion. What an almost empty history costs is taken off first.
"""

import json
import os
import random
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

HOSTS = 64
SECONDS_APART = 30
FLEET = {"chipsPerHost": 8, "driver": {"kind": "agent"}, "racks": {"r": {"hosts": f"h[1-{HOSTS}]"}}}


def jobs(count: int) -> Iterator[tuple[int, int, int, int, int, int]]:
    """Number, submit time, wait, run time, GPUs and user. They keep the fleet about three quarters busy."""
    chance = random.Random(1)
    for number in range(count):
        gpus = chance.choice((1, 1, 1, 1, 2, 2, 4, 8, 16))
        yield number, number * SECONDS_APART, chance.randrange(600), chance.randrange(1, 5760), gpus, number % 50


def sacct(rows: int) -> Iterator[str]:
    """Every job is a row, which costs the most: a step's row is only counted."""
    yield "JobID|JobName|User|Account|Partition|State|Submit|Start|End|Timelimit|AllocTRES"
    for number, submit, wait, run, gpus, user in jobs(rows):
        moments = (time.gmtime(1_700_000_000 + at) for at in (submit, submit + wait, submit + wait + run))
        times = "|".join(time.strftime("%Y-%m-%dT%H:%M:%S", moment) for moment in moments)
        tres = f"cpu={8 * gpus},gres/gpu={gpus},node={-(-gpus // 8)}"
        yield f"{number}|train|u{user}|a{user % 10}|gpu|COMPLETED|{times}|02:00:00|{tres}"


def swf(rows: int) -> Iterator[str]:
    for number, submit, wait, run, gpus, user in jobs(rows):
        yield f"{number} {submit} {wait} {run} {gpus} -1 -1 {gpus} 7200 -1 1 {user} {user % 10} -1 -1 -1 -1 -1"


def cost(lines: Iterator[str], rows: int) -> tuple[float, float]:
    """Seconds of CPU, and the most megabytes, of the whole command."""
    with tempfile.TemporaryDirectory() as scratch:
        fleet, history, result = (Path(scratch, name) for name in ("fleet.json", "history", "result"))
        fleet.write_text(json.dumps({"locations": {"lab": {"pools": {"gpu": FLEET}}}}))
        with history.open("w") as file:
            file.writelines(f"{line}\n" for line in lines)
        command = [sys.executable, "-m", "sliceq", "simulate", "--json", "--fleet", str(fleet), str(history)]
        to_result = (os.POSIX_SPAWN_OPEN, 1, result, os.O_WRONLY | os.O_CREAT, 0o600)
        _, status, used = os.wait4(os.posix_spawn(sys.executable, command, os.environ, file_actions=[to_result]), 0)
        assert status == 0
        assert json.loads(result.read_text())["recorded"] == rows
    return used.ru_utime + used.ru_stime, used.ru_maxrss / 1024


if __name__ == "__main__":
    most = int(sys.argv[1]) if sys.argv[1:] else 1_000_000
    for form in (sacct, swf):
        empty, tenth, whole = (cost(form(rows), rows) for rows in (1, most // 10, most))
        ratios = [(c - a) / (b - a) / 10 for a, b, c in zip(empty, tenth, whole, strict=True)]
        print(
            f"{form.__name__}: {most:,} rows in {whole[0]:.0f} s and {whole[1]:.0f} MB; "
            f"a row costs {ratios[0]:.2f} times the time and {ratios[1]:.2f} times the memory of one in {most // 10:,}"
        )
