"""A command that goes on through restarts and outages of status and of its agent."""

import asyncio
import contextlib
import math
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed

from sliceq.client.execution import Execution, Output, returncode_in, send_quietly
from sliceq.client.transport import Transport
from sliceq.hosts.relay import Channel, frame, unframe
from sliceq.hosts.resending import Ledger
from sliceq.model.errors import Code, Refused, SliceqError, Unavailable

_SECONDS_BETWEEN_TRIES = 1
_SECONDS_TO_DELIVER_AN_END = 10
_SECONDS_FOR_A_LAST_WORD = 1
_ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGKILL)
_KILL = frame(Channel.SIGNAL, b"KILL")


class ResumableExecution(Execution):
    """The thread that reads `output` makes each new connection. `sliceq.hosts.resending` has the protocol."""

    def __init__(
        self, transport: Transport, path: str, rank: int, start: Mapping[str, Any], warn: Callable[[str], None]
    ) -> None:
        self._warn, self._ledger = warn, Ledger()
        self._key = os.urandom(16).hex()
        self._start = {**start, "key": self._key}
        self._reading: ClientConnection | None = None
        self._writing: ClientConnection | None = None
        """The same, once all that was unconfirmed has been sent on it."""
        self._in_order, self._takes_input = threading.Lock(), threading.Event()
        self._repeats = 0
        self._has_started = self._has_input = self._input_has_ended = self._is_closed = False
        self._gives_up_at = math.inf
        super().__init__(transport, path, rank, start)

    def _begin(self, _start: Mapping[str, Any]) -> None:
        with contextlib.suppress(Unavailable):  # `output` tries again
            self._launch()

    def _launch(self) -> None:
        self._reading, self._has_started = self._connect(self._start), True
        self._confirm(self._reading)
        self._catch_up(self._reading)

    def _confirm(self, socket: ClientConnection) -> None:
        """It does not wait, since a receipt can be stuck behind input that the command has not read."""
        asyncio.run_coroutine_threadsafe(send_quietly(socket, self._ledger.receipt()), self._loop)

    def _catch_up(self, socket: ClientConnection, instead: list[bytes] | None = None) -> None:
        with self._in_order:
            for message in self._ledger.unconfirmed() if instead is None else instead:
                self._await(send_quietly(socket, message))
            if socket is self._reading:
                self._writing = socket
                self._takes_input.set()

    def _send(self, channel: Channel, payload: bytes = b"") -> None:
        if channel is Channel.STDIN:
            self._takes_input.wait()  # or endless input would pile up here during an outage
            self._has_input = True
        self._input_has_ended |= channel is Channel.STDIN_CLOSED
        with self._in_order:
            self._ledger.keep(message := frame(channel, payload))
            if socket := self._writing:
                self._await(send_quietly(socket, message))

    def send_signal(self, number: signal.Signals) -> None:
        if number in _ENDING and (self._reading is None or number is signal.SIGKILL):
            self._gives_up_at = min(self._gives_up_at, time.monotonic() + _SECONDS_TO_DELIVER_AN_END)
        super().send_signal(number)

    def close(self) -> None:
        """A command that cannot be reached is killed only when its request ends."""

        async def hang_up(socket: ClientConnection) -> None:
            if self.returncode is None:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(send_quietly(socket, _KILL), _SECONDS_FOR_A_LAST_WORD)
            socket.transport.abort()

        self._is_closed = True
        if socket := self._reading:
            self._await(hang_up(socket))
        self._takes_input.set()

    def output(self) -> Iterator[Output]:
        """Until the command ends. It raises `Unavailable` only once it is closed, or cannot pass on a signal to end."""
        while self.returncode is None:
            socket = self._reading or self._reconnect()
            with contextlib.suppress(ConnectionClosed):
                while True:
                    channel, data = self._receive(socket)
                    if channel is Channel.EXIT:
                        self.returncode = returncode_in(data)
                        return
                    yield from self._take(socket, channel, data)
            self._takes_input.clear()
            self._reading = self._writing = None

    def _receive(self, socket: ClientConnection) -> tuple[Channel | None, bytes]:
        channel, data = unframe(self._await(socket.recv()))
        if channel is Channel.ERROR:
            raise SliceqError(data.decode(errors="replace"))
        return channel, data

    def _take(self, socket: ClientConnection, channel: Channel | None, data: bytes) -> Iterator[Output]:
        if channel is Channel.RECEIVED:
            self._ledger.confirm(int(data))
        if channel not in (Channel.STDOUT, Channel.STDERR, Channel.ENDED):
            return
        if self._repeats:
            self._repeats -= 1
            return
        if (self._ledger.count_one() and self._ledger.is_answered) or channel is Channel.ENDED:
            self._confirm(socket)
        if channel is Channel.ENDED:
            self.returncode = returncode_in(data)
        else:
            yield Output(int(channel), data)

    def _reconnect(self) -> ClientConnection:
        while not self._is_closed and time.monotonic() < self._gives_up_at:
            try:
                self._resume() if self._has_started else self._launch()
            except Refused as refused:
                if refused.code is not Code.RESOURCE_EXHAUSTED:  # the stream that was cut may still be counted
                    raise
            except Unavailable:
                pass
            if self._reading:
                self._gives_up_at = math.inf
                return self._reading
            time.sleep(_SECONDS_BETWEEN_TRIES)
        raise Unavailable("The command's host cannot be reached. The command ends with its request, if not before.")

    def _resume(self) -> None:
        socket = self._connect({"resume": self._key})
        try:
            channel, data = self._receive(socket)
        except (ConnectionClosed, SliceqError):
            raise Unavailable("its agent has not taken it up again yet") from None
        instead = None
        if channel is Channel.RESUMED:
            self._agree(*map(int, data.split()))
        elif channel is Channel.STDOUT:
            instead = self._after_a_loss()
        else:
            self._loop.call_soon_threadsafe(socket.transport.abort)
            raise SliceqError("The connection was cut, and the command is gone; how it ended is not known.")
        self._reading = socket
        if instead is None:
            self._confirm(socket)
        # On a thread, since the command may be sending too, and then reads nothing until we do.
        threading.Thread(target=self._catch_up, args=(socket, instead), daemon=True).start()

    def _agree(self, arrived: int, resent_from: int) -> None:
        ledger = self._ledger
        if arrived < ledger.first_kept:
            raise SliceqError("The connection was cut, and some of the command's input was lost.")
        if resent_from > ledger.received:
            self._warn("the connection was cut, and some output was lost")
            ledger.received = resent_from
        ledger.confirm(arrived)
        self._repeats = ledger.received - resent_from

    def _after_a_loss(self) -> list[bytes]:
        """What to send to a command that has not counted frames, as under a keeper of the last release."""
        self._warn("the connection was cut, and some output may be lost")
        if (self._has_input and "terminal" not in self._start) or _KILL in self._ledger.unconfirmed():
            return [_KILL]
        return [frame(Channel.STDIN_CLOSED)] if self._input_has_ended else []
