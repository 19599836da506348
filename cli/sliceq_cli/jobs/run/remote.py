"""A command on one host of an agent's pool, joined to our own input and output."""

import contextlib
import os
import queue
import select
import signal
import termios
import threading
import tty
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from sliceq import SliceqError, Unavailable
from sliceq_cli.jobs.run import relay
from sliceq_cli.output import note

if TYPE_CHECKING:
    from sliceq.client.execution import Execution

_FAILED = 1
_LOOK_SECONDS = 0.1


class RemotePart:
    """Threads of its own talk to the host, so a dead connection holds up nothing else."""

    may_still_run = False
    """Its agent frees no chip before all of it is gone."""

    def __init__(
        self, host: str, start: Callable[[], "Execution"], mark: bytes = b"", takes_input: bool = False
    ) -> None:
        self.host = host
        self._start, self._mark, self._takes_input = start, mark, takes_input
        self._execution: Execution | None = None
        self._orders: queue.SimpleQueue[Callable[[Execution], None] | None] = queue.SimpleQueue()
        self._status: int | None = None
        self._has_hung_up = False
        self._thread = relay.in_thread(self._run)

    def _run(self) -> None:
        status = _FAILED
        try:
            with self._start() as self._execution:
                status = self._attend(self._execution)
        except BrokenPipeError:  # our reader has gone, as `head` does
            status = 128 + signal.SIGPIPE
        except SliceqError as error:
            if self._has_hung_up and isinstance(error, Unavailable):
                status = 128 + signal.SIGKILL
            else:
                note(f"{self._mark.decode()}Error: {error}")
        finally:
            self._status = status
            self._orders.put(None)

    def _attend(self, execution: "Execution") -> int:
        if self._has_hung_up:
            return 128 + signal.SIGKILL
        relay.in_thread(self._give_orders, execution)
        relay.in_thread(self._pass_on_input, execution)
        unfinished = {1: relay.Lines(), 2: relay.Lines()}
        try:
            for descriptor, data in execution.output():
                for piece in unfinished[descriptor].after(data) if self._mark else [data]:
                    relay.write(descriptor, self._mark + piece)
        finally:
            for descriptor, lines in unfinished.items():
                for piece in lines.rest():
                    relay.write(descriptor, self._mark + piece)
        code = execution.returncode or 0
        return 128 - code if code < 0 else code

    def _give_orders(self, execution: "Execution") -> None:
        while order := self._orders.get():
            order(execution)

    def _pass_on_input(self, execution: "Execution") -> None:
        """It reads nothing once the command is over, since a later attempt may want that."""
        with contextlib.suppress(OSError):
            while self._takes_input and self._status is None:
                if select.select([0], [], [], _LOOK_SECONDS)[0]:
                    if not (data := os.read(0, 65536)):
                        break
                    execution.write(data)
        execution.close_input()

    @property
    def has_started(self) -> bool:
        return self._execution is not None

    def send(self, number: signal.Signals) -> None:
        self._orders.put(lambda execution: execution.send_signal(number))

    def resize(self, size: os.terminal_size) -> None:
        self._orders.put(lambda execution: execution.resize(size.lines, size.columns))

    def kill_in(self, seconds: float) -> None:
        timer = threading.Timer(seconds, self.hang_up)
        timer.daemon = True
        timer.start()

    def status(self) -> int | None:
        """As a shell would give it; None while it runs."""
        return self._status

    def await_end(self) -> int:
        self._thread.join()
        return self._status or 0

    def hang_up(self) -> None:
        """The agent then kills the command, and all that it started."""
        self._has_hung_up = True
        if self._execution:
            self._execution.close()

    def close(self) -> None:
        self.hang_up()


@contextlib.contextmanager
def raw_terminal() -> Iterator[None]:
    """Hands our terminal to the command."""
    before = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSADRAIN)
    mode = termios.tcgetattr(0)
    mode[tty.OFLAG] = before[tty.OFLAG]  # so that our own messages still start at the margin
    termios.tcsetattr(0, termios.TCSADRAIN, mode)
    try:
        yield
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, before)
