"""An agent's frames as an HTTP reply."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import AbstractAsyncContextManager, suppress
from typing import Any

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from sliceq.agents.relay import Channel, unframe
from sliceq.model.errors import Code, Refused
from sliceq_status.relay.sockets import Socket, until_the_first_ends

_FIRST_FRAME_SECONDS = 2
"""A log that is followed may have nothing yet. By then, an agent that has no such log has said so."""


async def next_output(socket: Socket) -> bytes | None:
    """None at its end. Raises `Refused` if the agent has none to give, or the stream is cut."""
    while (message := await socket.receive()) is not None:
        channel, payload = unframe(message)
        if channel is Channel.ERROR:
            raise Refused(Code.NOT_FOUND, payload.decode(errors="replace"))
        if channel in (Channel.STDOUT, Channel.EXIT):
            return payload if channel is Channel.STDOUT else None
    raise Refused(Code.UNAVAILABLE, "the stream from the host's agent was cut; try again")


class LogStream(Response):
    """The stream is opened within the reply, so that it is closed whatever becomes of the client."""

    def __init__(
        self,
        stream: AbstractAsyncContextManager[Socket],
        attempt: int | None,
        until_denied: Callable[[], Coroutine[Any, Any, None]],
    ) -> None:
        self._stream = stream
        self._until_denied = until_denied
        self.background = None
        self.raw_headers = [
            (b"content-type", b"application/octet-stream"),
            (b"x-content-type-options", b"nosniff"),
            (b"x-accel-buffering", b"no"),
            (b"sliceq-attempt", str(attempt).encode()),
        ]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with self._stream as socket:
            output: bytes | None = b""
            with suppress(TimeoutError):
                output = await asyncio.wait_for(next_output(socket), _FIRST_FRAME_SECONDS)
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            await until_the_first_ends(_copy(output, socket, send), _until_gone(receive), self._until_denied())


async def _copy(output: bytes | None, socket: Socket, send: Send) -> None:
    """A reply that is left without its end is cut, which is all that HTTP can say by now."""
    with suppress(Refused):
        while output is not None:
            await send({"type": "http.response.body", "body": output, "more_body": True})
            output = await next_output(socket)
        await send({"type": "http.response.body"})


async def _until_gone(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
