"""Turns away what no route should see, whoever sends it. Each handler demands its own kind of caller."""

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from sliceq.model.errors import Refused
from sliceq_status.access.browsers import refuse_borrowed_names, refuse_other_origins
from sliceq_status.http.bodies import check_body_size
from sliceq_status.http.errors import refusal_response

_PROBES = ("/healthz", "/readyz", "/metrics")


class Screening:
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
