"""One shape for a WebSocket that came in and one that went out, so that either can be piped to either."""

from contextlib import suppress
from typing import Protocol

from starlette.websockets import WebSocket, WebSocketDisconnect
from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed

from sliceq.hosts.link import until_one_ends


class Socket(Protocol):
    async def receive(self) -> bytes | str | None:
        """None once it has closed."""

    async def send(self, message: bytes | str) -> bool:
        """False once it has closed."""


class Incoming:
    def __init__(self, socket: WebSocket) -> None:
        self._socket = socket
        self._has_closed = False

    async def receive(self) -> bytes | str | None:
        if self._has_closed:
            return None
        message = await self._socket.receive()
        self._has_closed = message["type"] == "websocket.disconnect"
        content: bytes | str | None = message.get("text") if message.get("bytes") is None else message["bytes"]
        return content

    async def send(self, message: bytes | str) -> bool:
        with suppress(WebSocketDisconnect, RuntimeError):  # Starlette's word for one that it knows to be closed
            await (self._socket.send_text(message) if isinstance(message, str) else self._socket.send_bytes(message))
            return True
        return False

    async def close(self) -> None:
        with suppress(WebSocketDisconnect, RuntimeError):
            await self._socket.close()


class Outgoing:
    def __init__(self, connection: ClientConnection) -> None:
        self._connection = connection

    async def receive(self) -> bytes | str | None:
        with suppress(ConnectionClosed):
            return await self._connection.recv()
        return None

    async def send(self, message: bytes | str) -> bool:
        with suppress(ConnectionClosed):
            await self._connection.send(message)
            return True
        return False


async def pipe(one: Socket, other: Socket) -> None:
    """Until either closes, and all that it had sent is passed on."""
    await until_one_ends(_copy(one, other), _copy(other, one))


async def _copy(source: Socket, target: Socket) -> None:
    """Input for a side that has closed is dropped: its last words may still be on their way."""
    while (message := await source.receive()) is not None:
        await target.send(message)
