"""Runs one command, and ends only once all that the command started is gone.

This file is run as a script, here or sent over ssh, so it needs only Python 3.6 and its standard library. It reads
orders, one JSON object a line, of which the first is the command. If they end or fall silent, whoever answers for the
command's chips is gone or stopped, and the command is killed.
"""

import contextlib
import ctypes
import errno
import json
import os
import select
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

READY = b"\0sliceq: ready\n"
ALL_GONE = b"\0sliceq: all gone\n"

_POLL_SECONDS = 0.05
_SECONDS_TO_DIE = 60
_KILLED = 128 + signal.SIGKILL
_PR_SET_CHILD_SUBREAPER = 36


class _Silence(Exception):
    pass


class _Orders:
    def __init__(self, descriptor: int, silence: float) -> None:
        self._descriptor, self._silence = descriptor, silence
        self._unread, self._heard_at = b"", time.monotonic()

    def next(self) -> Any:
        """Empty if none comes soon."""
        if b"\n" not in self._unread and select.select([self._descriptor], [], [], _POLL_SECONDS)[0]:
            data = os.read(self._descriptor, 65536)
            if not data:
                raise EOFError
            self._unread, self._heard_at = self._unread + data, time.monotonic()
        if time.monotonic() - self._heard_at > self._silence:
            raise _Silence
        if b"\n" not in self._unread:
            return {}
        line, _, self._unread = self._unread.partition(b"\n")
        return json.loads(line)


def to_wire(text: str) -> str:
    """A character for each byte, since the two ends may differ in their locales."""
    return os.fsencode(text).decode("latin-1")


def _from_wire(text: str) -> bytes:
    return text.encode("latin-1")


def _start(order: Any, is_remote: bool) -> "subprocess.Popen[bytes]":
    environment = dict(os.environb) if is_remote else {}
    environment.update((_from_wire(name), _from_wire(value)) for name, value in order["environment"].items())
    if is_remote:
        with contextlib.suppress(OSError):  # it stays in the home folder
            os.chdir(_from_wire(order["folder"]))
            environment[b"PWD"] = _from_wire(order["folder"])
    command = [_from_wire(word) for word in order["command"]]
    stdin = subprocess.DEVNULL if is_remote else None
    try:
        return subprocess.Popen(command, env=environment, stdin=stdin, start_new_session=True)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
    by_shell = [b"/bin/sh", b"-c", b'exec "$0" "$@"', *command]  # it runs a script that has no #! line
    return subprocess.Popen(by_shell, env=environment, stdin=stdin, start_new_session=True)


def _signal(group: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)


def _watch(leader: int, orders: _Orders) -> int:
    """Gives the command's status, as a shell would."""
    kill_at = float("inf")
    while time.monotonic() < kill_at:
        pid, status = os.waitpid(-1, os.WNOHANG)  # orphans end here too
        while pid not in (0, leader):
            pid, status = os.waitpid(-1, os.WNOHANG)
        if pid == leader:
            return 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
        order = orders.next()
        if "signal" in order:
            _signal(leader, signal.Signals[order["signal"]])
        if "killIn" in order:
            kill_at = min(kill_at, time.monotonic() + order["killIn"])
    return _KILLED


def _children() -> "list[int]":
    children = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, IndexError):
            if int((process / "stat").read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                children.append(int(process.name))
    return children


def _kill_all() -> bool:
    """Each death makes its orphans our children, so none is left once we have no child."""
    give_up_at = time.monotonic() + _SECONDS_TO_DIE
    while time.monotonic() < give_up_at:
        for child in _children():
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(child, signal.SIGKILL)
        try:
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        except ChildProcessError:
            return True
        time.sleep(0.01)
    return False


def _keep(orders: _Orders, is_remote: bool) -> int:
    order = None
    while not order:
        order = orders.next()
    try:
        command = _start(order, is_remote)
    except OSError as error:
        os.write(2, _from_wire(f"sliceq: cannot run {order['command'][0]}: {error.strerror}\n"))
        return 127 if error.errno == errno.ENOENT else 126
    try:
        return _watch(command.pid, orders)
    finally:
        _signal(command.pid, signal.SIGKILL)


def _adopt_orphans() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def _on_hang_up(handler: Any) -> None:
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # under nohup, the command inherits that
            signal.signal(number, handler)


def _main(silence: float, orders: int, reports: int) -> int:
    if os.isatty(orders):  # it would echo the environment
        sys.exit("sliceq: --ssh must not ask for a terminal; leave out -t, or add -T")
    _adopt_orphans()
    _on_hang_up(signal.default_int_handler)
    status, complaint = _KILLED, None
    try:
        os.write(reports, READY)
        status = _keep(_Orders(orders, silence), is_remote=orders == 0)
    except _Silence:
        complaint = f"heard nothing from `sliceq run` for {silence:.0f}s, so its command was killed"
    except (EOFError, KeyboardInterrupt):
        pass
    finally:
        _on_hang_up(signal.SIG_IGN)
        is_clean = _kill_all()
    if not is_clean:
        status, complaint = status or 1, f"these processes will not die, and may still use the chips: {_children()}"
    with contextlib.suppress(OSError):
        if complaint:
            os.write(2, f"sliceq: {complaint}\n".encode())
        if is_clean:
            os.write(reports, ALL_GONE)
    return status


if __name__ == "__main__":
    sys.exit(_main(float(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])))
