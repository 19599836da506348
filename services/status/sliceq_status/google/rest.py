"""The REST front: `/v2/` and `/v2alpha1/`."""

import re
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from fastapi import APIRouter, Request, Response

from sliceq.model import names
from sliceq.parsing import records
from sliceq.parsing.documents import Invalid
from sliceq.parsing.request_ids import JsonObject
from sliceq_status.access.demands import User
from sliceq_status.google.messages import Version
from sliceq_status.google.requests import Create, UpdateNode
from sliceq_status.google.rpcs import RPCS, UNIMPLEMENTED_ROUTES, Rpc, unimplemented
from sliceq_status.google.service import Call, TpuService
from sliceq_status.http.bodies import read_body
from sliceq_status.http.errors import ERROR_RESPONSES

_IGNORED_PARAMETERS = frozenset(
    {"alt", "callback", "fields", "key", "prettyPrint", "quotaUser", "uploadType", "upload_protocol"}
    | {"access_token", "oauth_token", ".xgafv"}
)
"""Any call to Google may carry these, with or without a `$` in front."""

_ROUTE = re.compile(r"(?P<method>[A-Z]+) <(?P<subject>.*)>(?P<suffix>.*)")
_NOT_IN_QUERY = ("name", "parent", "queuedResource", "node")


def google_routes(service: TpuService) -> APIRouter:
    router = APIRouter()
    for version in Version:
        # These go first, or `{id}` would take in their `:verb`.
        for name, route in UNIMPLEMENTED_ROUTES.items():
            method, path = route.split()
            router.add_api_route(f"/{version}/{path}", _refusing(name), methods=[method], include_in_schema=False)
        for rpc in RPCS:
            route_ = _ROUTE.fullmatch(rpc.route)
            assert route_ is not None
            router.add_api_route(
                f"/{version}/{route_['subject']}{route_['suffix']}",
                _endpoint(service, rpc, version, route_["subject"]),
                methods=[route_["method"]],
                operation_id=f"{version}.{rpc.name}",
                summary=rpc.name,
                tags=[f"Cloud TPU {version}"],
                response_description=f"Google's {rpc.reply}",
                responses=ERROR_RESPONSES,
                openapi_extra=_documented_input(rpc),
            )
    return router


def _refusing(name: str) -> Callable[..., Awaitable[Response]]:
    async def refuse(_: User) -> Response:
        raise unimplemented(name)

    return refuse


def _endpoint(service: TpuService, rpc: Rpc, version: Version, subject: str) -> Callable[..., Awaitable[Response]]:
    subject_field = "parent" if "parent" in rpc.request.model_fields else "name"

    async def endpoint(caller: User, request: Request) -> Response:
        fields: JsonObject = {
            key: value
            for key, value in request.query_params.items()
            if key.removeprefix("$") not in _IGNORED_PARAMETERS
        }
        fields[subject_field] = subject.format_map(request.path_params)
        if rpc.request is Create:
            fields["queuedResource"] = _message(await read_body(request), "queuedResource", "tpu")
        if rpc.request is UpdateNode:
            fields["node"] = {**_message(await read_body(request), "node", "labels"), "name": fields.pop("name")}
        reply = await rpc.answer(service, Call(caller, version), fields)
        return Response(msgspec.json.encode(reply), media_type="application/json")

    return endpoint


def _message(body: bytes, field: str, usual_key: str) -> JsonObject:
    try:
        return records.load(body, records.Channel.REQUESTS, "the body", usual_key)
    except Invalid as error:
        raise Invalid((field,), error.problem, error.flaw) from None


def _documented_input(rpc: Rpc) -> dict[str, Any]:
    """The endpoints read their own input, as the gRPC front does, so FastAPI must be told of it."""
    in_path = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string", "pattern": f"^{pattern}$"}}
        for name in re.findall(r"{(\w+)}", rpc.route)
        for pattern in [names.PROJECT_PATTERN if name == "project" else names.ID_PATTERN]
    ]
    in_query = [
        {"name": name, "in": "query", "schema": schema}
        for name, schema in rpc.request.model_json_schema()["properties"].items()
        if name not in _NOT_IN_QUERY
    ]
    documented: dict[str, Any] = {"parameters": in_path + in_query}
    if rpc.request is Create:
        content = {
            "schema": {"$ref": "#/components/schemas/QueuedResourceDocument"},
            "example": {"tpu": {"nodeSpec": [{"node": {"acceleratorType": "h100-16"}}]}},
        }
        documented["requestBody"] = {"required": True, "content": {"application/json": content}}
    if rpc.request is UpdateNode:
        content = {"schema": {"$ref": "#/components/schemas/NodeChanges"}, "example": {"labels": {"team": "vision"}}}
        documented["requestBody"] = {"required": True, "content": {"application/json": content}}
    return documented
