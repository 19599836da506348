"""Stands before every HTTP route, so that a new one is guarded unless it is listed here."""

import re
from typing import Annotated

from fastapi import Depends, Request
from fastapi.security import HTTPBearer
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from sliceq.agents.cluster import cluster_path
from sliceq.agents.relay import agent_path
from sliceq.model.errors import Refused
from sliceq_status.access.browsers import refuse_borrowed_names, refuse_other_origins
from sliceq_status.access.caller import Caller
from sliceq_status.access.gate import Gate
from sliceq_status.api.bodies import check_body_size
from sliceq_status.api.errors import refusal_response

_PROBES = ("/healthz", "/readyz", "/metrics")
_PAGES = re.compile(r"/|/docs|/openapi\.json|/(static-offline-docs|console)/.*|/sliceq/v1/signIn(/[a-z]+)?")
"""They hold no data, and a browser fetches them before it has a token to send."""
_COMMANDS = "/sliceq/v1/requests"
_AGENTS = re.compile(rf"/sliceq/v1/{agent_path('([^/]+)', '([^/]+)')}(/.*)?", re.DOTALL)
"""These take a token for that very host, and no other route takes one."""
_CONTROLLERS = re.compile(rf"/sliceq/v1/{cluster_path('([^/]+)')}")


class Guard:
    def __init__(self, app: ASGIApp, gate: Gate, any_host_name: bool) -> None:
        self._app = app
        self._gate = gate
        self._any_host_name = any_host_name

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            if scope["path"] not in _PROBES:
                await self._admit(scope, Headers(scope=scope))
        except Refused as refused:
            await refusal_response(refused)(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    async def _admit(self, scope: Scope, headers: Headers) -> None:
        if self._gate.is_open:
            refuse_other_origins(headers)
            if not self._any_host_name:
                refuse_borrowed_names(headers)
        if agent := _AGENTS.fullmatch(scope["path"]):
            self._gate.authenticate_host(headers.get("authorization"), agent[1], agent[2])
        elif controller := _CONTROLLERS.fullmatch(scope["path"]):
            scope["auth"] = self._gate.authenticate_controller(headers.get("authorization"), controller[1])
        elif not _PAGES.fullmatch(scope["path"]):
            scope["user"] = await self._gate.admit(
                headers.get("authorization"), for_a_command=scope["path"] == _COMMANDS
            )
        check_body_size(int(headers.get("content-length", 0)))


_for_the_openapi_page = HTTPBearer(auto_error=False, description="Needed if sliceq was started with --tokens")


async def _caller(request: Request, _: Annotated[object, Depends(_for_the_openapi_page)]) -> Caller:
    caller: Caller = request.user
    return caller


Who = Annotated[Caller, Depends(_caller)]
