"""Lets a client read a reply that came before it had sent all of its body.

Most clients send all before they read. Closing on one that still sends resets the connection, and loses the reply.
"""

import asyncio
import contextlib

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_DISCARD_SECONDS = 30


class UnreadBodies:
    """The reply goes out whole and at once. Only its end waits, while the rest of the body is thrown away."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        is_sending = "transfer-encoding" in headers or headers.get("content-length", "0") != "0"

        async def receive_noting_the_end() -> Message:
            nonlocal is_sending
            message = await receive()
            is_sending = message.get("more_body", False)
            return message

        async def send_then_discard(message: Message) -> None:
            if is_sending and message["type"] == "http.response.body" and not message.get("more_body"):
                await send({**message, "more_body": True})
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_DISCARD_SECONDS):
                        while is_sending:
                            await receive_noting_the_end()
                message = {"type": "http.response.body"}
            await send(message)

        await self._app(scope, receive_noting_the_end, send_then_discard)
