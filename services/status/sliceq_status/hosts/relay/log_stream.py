"""An agent's frames as an HTTP reply: the log's bare bytes, or events that a client can resume."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import AbstractAsyncContextManager, suppress
from typing import Any, NamedTuple

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from sliceq.api import log_events
from sliceq.hosts.link import until_one_ends
from sliceq.hosts.relay import Channel, unframe
from sliceq.model.errors import Code, Refused
from sliceq_status.hosts.relay.sockets import Socket

_FIRST_FRAME_SECONDS = 2
"""A log that is followed may have nothing yet. By then, an agent that has no such log has said so."""
_KEEP_ALIVE_SECONDS = 10
"""So that a client can tell a quiet log from a dead connection."""


class Piece(NamedTuple):
    data: bytes
    cursor: str = ""


async def next_piece(socket: Socket) -> Piece | None:
    """None at its end. Raises `Refused` if the agent has none to give, or the stream is cut."""
    cursor = ""
    while (message := await socket.receive()) is not None:
        channel, payload = unframe(message)
        if channel is Channel.ERROR:
            raise Refused(Code.NOT_FOUND, payload.decode(errors="replace"))
        if channel is Channel.CURSOR:
            cursor = payload.decode(errors="replace")
        if channel in (Channel.STDOUT, Channel.EXIT):
            return Piece(payload, cursor) if channel is Channel.STDOUT else None
    raise Refused(Code.UNAVAILABLE, "the stream from the host's agent was cut; try again")


class LogStream(Response):
    """The stream is opened within the reply, so that it is closed whatever becomes of the client."""

    def __init__(
        self,
        stream: AbstractAsyncContextManager[Socket],
        attempt: int | None,
        as_events: bool,
        until_denied: Callable[[], Coroutine[Any, Any, None]],
    ) -> None:
        self._stream = stream
        self._as_events = as_events
        self._until_denied = until_denied
        self.background = None
        self.raw_headers = [
            (b"content-type", b"text/event-stream" if as_events else b"application/octet-stream"),
            (b"x-content-type-options", b"nosniff"),
            (b"x-accel-buffering", b"no"),
            (b"sliceq-attempt", str(attempt).encode()),
        ]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with self._stream as socket:
            first = asyncio.create_task(next_piece(socket))
            try:
                if (await asyncio.wait([first], timeout=_FIRST_FRAME_SECONDS))[0]:
                    first.result()  # a refusal can still be the reply
                await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
                ways = self._copy(first, socket, send), self._keep_alive(send), _until_gone(receive)
                await until_one_ends(*ways, self._until_denied())
            finally:
                first.cancel()

    async def _copy(self, first: asyncio.Task[Piece | None], socket: Socket, send: Send) -> None:
        """A reply that is left without its end is cut, which is all that HTTP can say by now."""
        with suppress(Refused):
            piece = await first
            while piece is not None:
                await _write(send, log_events.event(piece.cursor, piece.data) if self._as_events else piece.data)
                piece = await next_piece(socket)
            await send({"type": "http.response.body", "body": log_events.LAST_EVENT if self._as_events else b""})

    async def _keep_alive(self, send: Send) -> None:
        while True:
            await asyncio.sleep(_KEEP_ALIVE_SECONDS)
            if self._as_events:
                await _write(send, log_events.KEEP_ALIVE)


async def _write(send: Send, body: bytes) -> None:
    await send({"type": "http.response.body", "body": body, "more_body": True})


async def _until_gone(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
