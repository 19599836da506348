"""The routes that agents and controllers call."""

from typing import TypeVar

import msgspec
from fastapi import APIRouter, Request, Response

from sliceq.hosts.cluster import ClusterCall, cluster_path
from sliceq.hosts.messages import Call
from sliceq.hosts.relay import agent_path
from sliceq.model import names
from sliceq.model.errors import Code, ErrorReason, Refused
from sliceq_status.access.demands import ControllersPools, OwnAgent
from sliceq_status.hosts.cluster_hub import ClusterHub
from sliceq_status.hosts.hub import Hub
from sliceq_status.http.bodies import read_body
from sliceq_status.http.errors import refuse_if_stopping

T = TypeVar("T", Call, ClusterCall)


def _call_in(body: bytes, type_: type[T]) -> T:
    try:
        call = msgspec.json.decode(body, type=type_)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Refused(Code.INVALID_ARGUMENT, f"the body is not an agent's call: {error}") from None
    if not names.is_id(call.agent):
        raise Refused(
            Code.INVALID_ARGUMENT, f"must be {names.ID_RULE}", field="agent", reason=ErrorReason.INVALID_VALUE
        )
    return call


def agent_routes(hub: Hub, clusters: ClusterHub) -> APIRouter:
    router = APIRouter(include_in_schema=False)

    @router.post("/" + agent_path("{location}", "{host}"))
    async def call(_: OwnAgent, request: Request, location: str, host: str) -> Response:
        refuse_if_stopping()
        orders = await hub.answer(location, host, _call_in(await read_body(request), Call))
        return Response(msgspec.json.encode(orders), media_type="application/json")

    @router.post("/" + cluster_path("{location}"))
    async def cluster_call(pools: ControllersPools, request: Request, location: str) -> Response:
        refuse_if_stopping()
        orders = await clusters.answer(location, pools, _call_in(await read_body(request), ClusterCall))
        return Response(msgspec.json.encode(orders), media_type="application/json")

    return router
