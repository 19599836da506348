"""Holds status's port after `up` has ended, for as long as its agents or their jobs could send a token there.

It is run as a script, with the port's socket open and the agents' folders as its arguments. An agent and the keepers of
its jobs all work in that folder. Standard input closes when `up` ends.
"""

import contextlib
import os
import sys
import time
from collections.abc import Iterable
from pathlib import Path

_SETTLING_LOOKS, _SETTLING_SECONDS = 10, 0.05
"""An agent that is killed may still start a job. What starts later belongs to the next `up`."""


def _working_in(folders: list[Path], processes: Iterable[Path]) -> list[Path]:
    found = []
    for process in processes:
        for folder in folders:
            with contextlib.suppress(OSError):
                if folder.samefile(process / "cwd"):
                    found.append(process)
    return found


def _keep(folders: list[Path]) -> None:
    sys.stdin.read()
    for _ in range(_SETTLING_LOOKS):
        if not (running := _working_in(folders, Path("/proc").glob("[0-9]*"))):
            return
        time.sleep(_SETTLING_SECONDS)
    while running := _working_in(folders, running):
        time.sleep(0.5)


if __name__ == "__main__" and os.fork() == 0:
    _keep([*map(Path, sys.argv[1:])])
