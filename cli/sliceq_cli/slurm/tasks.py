"""The running tasks of one `srun`, each a command of `exec`."""

import contextlib
import os
import queue
import signal
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from sliceq import Refused, SliceqError, Unavailable
from sliceq.agents.relay import SECONDS_TO_RESUME
from sliceq.client.connection import Json
from sliceq_cli.run.relay import in_thread
from sliceq_cli.slurm.errors import say

if TYPE_CHECKING:
    from sliceq.client.execution import Execution

_LONGEST_LINE = 65536
_CANNOT_START = 2
_SECONDS_BETWEEN_TRIES = 1
_one_write_at_a_time = threading.Lock()


class Sink:
    """Where one stream of one task goes. It keeps lines whole, unless the task is alone."""

    def __init__(self, descriptor: int, label: bytes, is_shared: bool) -> None:
        self._descriptor, self._label, self._is_shared = descriptor, label, is_shared or bool(label)
        self._rest = b""

    def write(self, data: bytes) -> None:
        data = self._rest + data
        end = data.rfind(b"\n") + 1 if self._is_shared and len(data) < _LONGEST_LINE else len(data)
        self._rest = data[end:]
        self._send(data[:end])

    def flush(self) -> None:
        rest, self._rest = self._rest, b""
        self._send(rest)

    def _send(self, data: bytes) -> None:
        if self._label and data:
            data = b"".join(self._label + line + b"\n" for line in data.removesuffix(b"\n").split(b"\n"))
        with _one_write_at_a_time:
            while data:
                data = data[os.write(self._descriptor, data) :]


class Launch(NamedTuple):
    title: str
    enter: Callable[[Json], "Execution"]
    start: Json
    sinks: dict[int, Sink]
    takes_input: bool


class Tasks:
    def __init__(self, launches: list[Launch], source: int) -> None:
        self._launches, self._source = launches, source
        self._running: dict[int, Execution] = {}
        self._settled = [threading.Event() for _ in launches]
        """Each is set once its task has started, or cannot."""
        self._ended: queue.SimpleQueue[int] = queue.SimpleQueue()
        self._is_killed = self._has_input = self._input_has_ended = False
        self._cut_at: dict[int, float] = {}

    def run(self, grace_after: Callable[[int], float | None]) -> int:
        """Gives the highest exit status. `grace_after` says how long the others may outlive one with a status."""
        for rank in range(len(self._launches)):
            in_thread(self._attend, rank)
        in_thread(self._pass_on_input)
        statuses = []
        for _ in self._launches:
            statuses.append(self._ended.get())
            if (grace := grace_after(statuses[-1])) is not None:
                self.kill_in(grace)
        return max(statuses)

    def _attend(self, rank: int) -> None:
        launch, status = self._launches[rank], 1
        try:
            code = self._follow(rank)
            if code:
                say(
                    f"error: {launch.title}: {f'Exited with exit code {code}' if code > 0 else signal.strsignal(-code)}"
                )
            status = code if code >= 0 else 128 - code
        except BrokenPipeError:  # our reader has gone, as `head` does
            status = 128 + signal.SIGPIPE
        except (SliceqError, OSError) as error:
            say(f"error: {launch.title}: {error}")
            status = _CANNOT_START if type(error) is SliceqError else 1
        finally:
            self._settled[rank].set()
            self._ended.put(status)

    def _follow(self, rank: int) -> int:
        """Through restarts of status and of its agent. Gives its exit code, or the negative of its signal."""
        launch, key = self._launches[rank], os.urandom(16).hex()
        try:
            while True:
                try:
                    return self._carry(rank, {"resume": key} if rank in self._cut_at else launch.start | {"key": key})
                except SliceqError as error:
                    if not self._may_resume(rank, error):
                        raise
                time.sleep(_SECONDS_BETWEEN_TRIES)
        finally:
            for sink in launch.sinks.values():
                sink.flush()

    def _may_resume(self, rank: int, error: SliceqError) -> bool:
        if rank not in self._cut_at and rank in self._running and isinstance(error, Unavailable):
            say(f"warning: {self._launches[rank].title}: the connection was cut, and some output may be lost")
            self._cut_at[rank] = time.monotonic()
        is_in_time = time.monotonic() < self._cut_at.get(rank, -SECONDS_TO_RESUME) + SECONDS_TO_RESUME
        return is_in_time and not isinstance(error, Refused)

    def _carry(self, rank: int, start: Json) -> int:
        launch = self._launches[rank]
        with launch.enter(start) as execution:
            self._running[rank] = execution
            self._settled[rank].set()
            may_lack_input = "resume" in start and launch.takes_input and self._has_input
            if self._is_killed or (may_lack_input and "terminal" not in launch.start):
                execution.send_signal(signal.SIGKILL)
            if self._input_has_ended or not launch.takes_input:
                execution.close_input()
            try:
                for descriptor, data in execution.output():
                    self._cut_at.pop(rank, None)
                    launch.sinks[descriptor].write(data)
            except OSError:
                execution.send_signal(signal.SIGKILL)
                raise
        return execution.returncode or 0

    def _all(self) -> list["Execution"]:
        for each in self._settled:
            each.wait()
        return [*self._running.values()]

    def _pass_on_input(self) -> None:
        self._all()
        readers = [rank for rank in self._running if self._launches[rank].takes_input]
        with contextlib.suppress(OSError):
            while readers and (data := os.read(self._source, _LONGEST_LINE)):
                self._has_input = True
                for rank in readers:
                    self._running[rank].write(data)
        self._input_has_ended = True
        for rank in readers:
            self._running[rank].close_input()

    def send(self, number: signal.Signals) -> None:
        for execution in self._all():
            execution.send_signal(number)

    def resize(self, size: os.terminal_size) -> None:
        for execution in self._all():
            execution.resize(size.lines, size.columns)

    def kill_in(self, seconds: float) -> None:
        def kill() -> None:
            self._is_killed = True
            self.send(signal.SIGKILL)

        timer = threading.Timer(seconds, kill)
        timer.daemon = True
        timer.start()
