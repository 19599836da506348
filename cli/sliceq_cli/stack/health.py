"""The health of `up`'s services: whether one is frozen or only busy, and whether all are ready."""

import contextlib
import threading
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import psutil

from sliceq.runtime.ports import LOOPBACK

_LOOK_SECONDS = 2
_WORKING_CPU_SECONDS = 0.1
"""Between two looks. The threads around a stuck event loop use less."""
_WANTS_TO_RUN = (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)

# Looks are counted, not seconds, so time in which the whole machine stood still is held against nobody.
IDLE_LOOKS = 10
BUSY_LOOKS = 300


class Silence(NamedTuple):
    """The looks in a row that got no answer, and how many of the last of them found it doing nothing."""

    looks: int = 0
    idle_looks: int = 0

    def after(self, *, answered: bool, working: bool) -> "Silence":
        return Silence() if answered else Silence(self.looks + 1, 0 if working else self.idle_looks + 1)

    @property
    def is_frozen(self) -> bool:
        return self.idle_looks >= IDLE_LOOKS or self.looks >= BUSY_LOOKS


class FreezeDetector:
    """Watches one process until it ends, from a thread, since a look at a frozen one takes its time."""

    def __init__(self, pid: int, answers: Callable[[], bool]) -> None:
        self.silence = Silence()
        threading.Thread(target=self._watch, args=(psutil.Process(pid), answers), daemon=True).start()

    def _watch(self, process: psutil.Process, answers: Callable[[], bool]) -> None:
        used = 0.0
        with contextlib.suppress(psutil.NoSuchProcess):
            while process.is_running():
                began = time.monotonic()
                answered = answers()
                time.sleep(max(0, began + _LOOK_SECONDS - time.monotonic()))
                before, used = used, sum(process.cpu_times()[:2])
                working = used - before > _WORKING_CPU_SECONDS or process.status() in _WANTS_TO_RUN
                self.silence = self.silence.after(answered=answered, working=working)


def serve_readiness(not_ready: Callable[[], str | None]) -> str:
    """Gives a URL for status to ask, so that its /readyz speaks for the whole stack."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            reason = not_ready()
            self.send_response(503 if reason else 200)
            self.end_headers()
            self.wfile.write((reason or "ready").encode())

        def log_message(self, *_: object) -> None:
            pass

    server = ThreadingHTTPServer((LOOPBACK, 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://{LOOPBACK}:{server.server_port}/"
