"""The kinds of caller. Each handler names the one that it demands, and a test fails for a route that names none.

A demand reads the very parameters that its handler gets, so no spelling of a path can part the two.
"""

from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, nullcontext
from typing import Annotated

from fastapi import Depends
from fastapi.security import HTTPBearer
from starlette.requests import HTTPConnection

from sliceq_status.access.caller import Caller
from sliceq_status.access.gate import Gate


class _Header(HTTPBearer):
    """Also tells the OpenAPI page that a token is needed. FastAPI's own takes no WebSocket."""

    async def __call__(self, connection: HTTPConnection) -> str | None:  # type: ignore[override]
        return connection.headers.get("authorization")


_header = _Header(scheme_name="HTTPBearer", description="Needed if sliceq was started with --tokens")
_Authorization = Annotated[str | None, Depends(_header)]


def _gate(connection: HTTPConnection) -> Gate:
    gate: Gate = connection.app.state.gate
    return gate


async def anyone() -> None:
    """For what holds no data, and what a browser needs before it has a token."""


def _counted(connection: HTTPConnection, caller: Caller) -> AbstractContextManager[None]:
    """Streams to hosts have limits of their own."""
    return _gate(connection).open_calls.holding(caller.name) if connection.scope["type"] == "http" else nullcontext()


async def user(connection: HTTPConnection, authorization: _Authorization) -> AsyncIterator[Caller]:
    caller = await _gate(connection).admit(authorization)
    with _counted(connection, caller):
        yield caller


async def sender(connection: HTTPConnection, authorization: _Authorization) -> AsyncIterator[Caller]:
    """A user, whose sign-in may have lapsed while the provider is down."""
    caller = await _gate(connection).admit(authorization, for_a_command=True)
    with _counted(connection, caller):
        yield caller


User = Annotated[Caller, Depends(user)]


async def member(connection: HTTPConnection, caller: User) -> Caller:
    """Of the path's project."""
    caller.require(connection.path_params["project"])
    return caller


async def operator(caller: User) -> Caller:
    caller.require_operator("this call")
    return caller


async def own_agent(connection: HTTPConnection) -> None:
    """Of the path's host."""
    path = connection.path_params
    _gate(connection).authenticate_host(connection.headers.get("authorization"), path["location"], path["host"])


async def controller(connection: HTTPConnection) -> frozenset[str] | None:
    """Of the path's location. Gives its pools; None is all."""
    location = connection.path_params["location"]
    return _gate(connection).authenticate_controller(connection.headers.get("authorization"), location)


DEMANDS = (anyone, user, sender, member, operator, own_agent, controller)

Anyone = Annotated[None, Depends(anyone)]
Sender = Annotated[Caller, Depends(sender)]
Member = Annotated[Caller, Depends(member)]
Operator = Annotated[Caller, Depends(operator)]
OwnAgent = Annotated[None, Depends(own_agent)]
ControllersPools = Annotated[frozenset[str] | None, Depends(controller)]
