"""A command that runs within a request, on one of its hosts."""

import contextlib
import json
import select
import signal
import socket
import threading
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Self

from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.sync.client import connect

from sliceq.agents.relay import Channel, frame, unframe
from sliceq.client.transport import Transport
from sliceq.model.errors import SliceqError, Unavailable

_FRAME_BYTES = 16 * 1024
"""A socket that can be written to has room for this much."""


class Output(NamedTuple):
    descriptor: int
    """1 or 2."""
    data: bytes


class Execution:
    """One thread reads `output`, and others may write meanwhile. Closing it kills the command."""

    def __init__(self, transport: Transport, path: str, rank: int, start: Mapping[str, Any]) -> None:
        self.returncode: int | None = None
        """Once `output` has ended. As in `subprocess`, a signal is negative."""
        self._one_writer = threading.Lock()
        self._open = contextlib.ExitStack()
        url = "ws" + transport.url_of(path, rank=rank).removeprefix("http")
        try:
            self._socket = self._open.enter_context(
                connect(
                    url,
                    ssl=transport.trust if url.startswith("wss:") else None,
                    additional_headers=transport.authorization,
                    compression=None,
                    open_timeout=30,
                    ping_timeout=None,  # a pong waits behind output that nobody reads
                    close_timeout=1,
                )
            )
            self._socket.send(json.dumps(start))
        except InvalidStatus as refused:
            raise transport.refusal(refused.response.status_code, bytes(refused.response.body)) from None
        except (OSError, WebSocketException) as error:
            raise transport.unreachable(error) from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.socket.shutdown(socket.SHUT_RDWR)  # a polite close would wait behind unread input
        self._open.close()

    def write(self, data: bytes) -> None:
        """To its standard input. What comes after its end is dropped."""
        for start in range(0, len(data), _FRAME_BYTES):
            self._send(Channel.STDIN, data[start : start + _FRAME_BYTES])

    def close_input(self) -> None:
        self._send(Channel.STDIN_CLOSED)

    def send_signal(self, number: signal.Signals) -> None:
        self._send(Channel.SIGNAL, number.name.removeprefix("SIG").encode())

    def resize(self, rows: int, columns: int) -> None:
        self._send(Channel.RESIZE, json.dumps({"rows": rows, "columns": columns}).encode())

    def _send(self, channel: Channel, payload: bytes = b"") -> None:
        with self._one_writer, contextlib.suppress(ConnectionClosed, OSError, ValueError):  # `output` tells of the end
            # A send that blocks would also stop our reading, for which the command may be waiting.
            poll = select.poll()
            poll.register(self._socket.socket, select.POLLOUT)
            poll.poll()
            self._socket.send(frame(channel, payload))

    def communicate(self, input: bytes = b"") -> tuple[int, bytes, bytes]:
        """Gives it all of its input, and gives back its `returncode`, output and errors."""

        def feed() -> None:
            self.write(input)
            self.close_input()

        threading.Thread(target=feed, daemon=True).start()
        kept = {1: bytearray(), 2: bytearray()}
        for descriptor, data in self.output():
            kept[descriptor] += data
        return self.returncode or 0, bytes(kept[1]), bytes(kept[2])

    def output(self) -> Iterator[Output]:
        """Until the command ends. Raises `SliceqError` if it cannot start, and `Unavailable` if the line is cut."""
        with contextlib.suppress(ConnectionClosed):
            for message in self._socket:
                match unframe(message):
                    case (Channel.STDOUT | Channel.STDERR as channel, data):
                        yield Output(channel.value, data)
                    case Channel.EXIT, data:
                        end = json.loads(data)
                        self.returncode = -end["signal"] if end.get("signal") else end.get("exitCode", 0)
                        return
                    case Channel.ERROR, data:
                        raise SliceqError(data.decode(errors="replace"))
        raise Unavailable("The connection to the command's host was cut, which kills the command.")
