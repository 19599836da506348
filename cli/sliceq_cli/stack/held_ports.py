"""Ports that stay ours while the process that serves them is down, so that no stranger gets its callers' secrets.

A socket that is bound and does not listen refuses connections, as a free port does, and keeps others from binding.
"""

import contextlib
import fcntl
import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from sliceq import SliceqError
from sliceq.runtime.ports import LOOPBACK, listen
from sliceq_cli.stack import port_keeper
from sliceq_cli.stack.data_folder import privately


class HeldPort(contextlib.AbstractContextManager["HeldPort"]):
    def __init__(self, bound: socket.socket) -> None:
        self.socket = bound
        self.number: int = bound.getsockname()[1]
        self.close_to_others()

    def __exit__(self, *_: object) -> None:
        self.socket.close()

    def share_with_own_account(self) -> "HeldPort":
        """With a service that listens as `shared`."""
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        return self

    def open_to_others(self) -> None:
        """For Kafka, which cannot share a port. Anyone may take it meanwhile."""
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)

    def close_to_others(self) -> None:
        """Whoever listens already goes on."""
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 0)


def this_port(address: str, port: int, flag: str, *, is_ours_already: bool = False) -> HeldPort:
    """It listens for a moment, since only that shows that nobody else has the port."""
    listener = listen(address, port, flag, shared=is_ours_already)
    listener.shutdown(socket.SHUT_RD)
    return HeldPort(listener)


def any_port(address: str = LOOPBACK) -> HeldPort:
    bound = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
    bound.bind((address, 0))
    return HeldPort(bound)


def usual_or_any(address: str, usual: int, flag: str) -> HeldPort:
    try:
        return this_port(address, usual, flag)
    except SliceqError:
        return any_port(address)


@contextlib.contextmanager
def api_port(address: str, port: int, data: Path, agent_folders: list[Path]) -> Iterator[HeldPort]:
    """It stays held past our end, even by SIGKILL, until our agents and the jobs that they ran have ended."""
    with open(data / f"port-{port}.lock", "ab", opener=privately) as mark:
        try:
            fcntl.flock(mark, fcntl.LOCK_EX | fcntl.LOCK_NB)
            has_keeper = False
        except BlockingIOError:
            has_keeper = True
        fcntl.flock(mark, fcntl.LOCK_SH)
        with this_port(address, port, "--port", is_ours_already=has_keeper) as held:
            held.share_with_own_account()
            ended, alive = os.pipe()
            with os.fdopen(ended, "rb") as ours_has_ended, os.fdopen(alive, "wb"):
                if agent_folders:
                    subprocess.run(
                        [sys.executable, "-I", "-S", port_keeper.__file__, *(f.absolute() for f in agent_folders)],
                        stdin=ours_has_ended,
                        stdout=subprocess.DEVNULL,
                        stderr=subprocess.DEVNULL,
                        cwd="/",
                        env={},
                        pass_fds=(held.socket.fileno(), mark.fileno()),
                        start_new_session=True,
                        check=True,
                    )
                yield held
