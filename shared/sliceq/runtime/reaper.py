"""Kills our children's process groups if we die first, even by SIGKILL.

Otherwise a driver, a job or a broker would outlive the process that answers for it. The reaper is this
file, run as a script. It learns of the groups on a pipe, and of our death when that pipe closes.
"""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from functools import cache


def signal_group(leader: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, number)


@cache
def _reaper() -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-I", "-S", __file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        bufsize=0,
        start_new_session=True,
    )


def start_reaper() -> None:
    """Before a child is started. If we died while the reaper was starting, that child would live on."""
    _reaper()


def _tell(number: int) -> None:
    pipe = _reaper().stdin
    assert pipe is not None
    pipe.write(b"%d\n" % number)


@contextlib.contextmanager
def dying_with_us(leader: int) -> Iterator[None]:
    """`leader` is a child that was started in a new session."""
    _tell(leader)
    try:
        yield
    finally:
        _tell(-leader)


def _reap() -> None:
    leaders = set()
    for number in map(int, sys.stdin):
        if number > 0:
            leaders.add(number)
        else:
            leaders.discard(-number)
    for leader in leaders:
        signal_group(leader, signal.SIGKILL)


if __name__ == "__main__":
    _reap()
