"""What every call passes through, before and after its route."""

import asyncio
import contextlib

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sliceq.model.errors import Refused
from sliceq_status.access.browsers import refuse_borrowed_names, refuse_other_origins
from sliceq_status.http.bodies import check_body_size
from sliceq_status.http.errors import refusal_response

_PROBES = ("/healthz", "/readyz", "/metrics")
_DISCARD_SECONDS = 30


class Screening:
    """Turns away what no route should see, whoever sends it. Each handler demands its own kind of caller."""

    def __init__(self, app: ASGIApp, has_tokens: bool, any_host_name: bool) -> None:
        self._app = app
        self._has_tokens = has_tokens
        self._any_host_name = any_host_name

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            if scope["path"] not in _PROBES:
                self._screen(Headers(scope=scope))
        except Refused as refused:
            await refusal_response(refused, scope["path"])(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    def _screen(self, headers: Headers) -> None:
        if not self._has_tokens:
            refuse_other_origins(headers)
            if not self._any_host_name:
                refuse_borrowed_names(headers)
        check_body_size(int(headers.get("content-length", 0)))


class UnreadBodies:
    """Lets a client read a reply that came before it had sent all of its body.

    Most clients send all before they read. Closing on one that still sends resets the connection, and loses the reply.
    So the reply goes out whole and at once, and only its end waits, while the rest of the body is thrown away.
    """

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
