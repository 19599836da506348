"""Puts the routes together, with their OpenAPI page."""

from collections.abc import Callable
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, Depends, FastAPI, Request
from fastapi.responses import RedirectResponse
from fastapi_offline import FastAPIOffline
from pydantic.json_schema import models_json_schema

from sliceq.parsing.records import Channel, check_size
from sliceq.parsing.verbs import AdminDocument, RequestDocument
from sliceq.runtime.web import NotReady, probe_routes
from sliceq.views import FleetView, HostView, ResourceView
from sliceq_status.api.errors import ERROR_RESPONSES, add_error_handlers
from sliceq_status.api.reads import read_routes
from sliceq_status.api.watch import watch_routes
from sliceq_status.catalog import Catalog
from sliceq_status.event_feed import EventFeed
from sliceq_status.writes import Writes

_EXAMPLE = {
    "create": {
        "parent": "projects/vision/locations/lab-a",
        "queuedResourceId": "train-7",
        "queuedResource": {"tpu": {"nodeSpec": [{"node": {"acceleratorType": "h100-16"}}]}},
    }
}
_COMMAND = {"anyOf": [{"$ref": f"#/components/schemas/{model.__name__}"} for model in (RequestDocument, AdminDocument)]}
_COMMAND_BODY = {"required": True, "content": {"application/json": {"schema": _COMMAND, "example": _EXAMPLE}}}


async def _read_body(request: Request) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        check_size(len(body), Channel.ADMIN)
    return bytes(body)


def _describe_commands(app: FastAPI) -> None:
    """The write route parses its own body, as admission does, so FastAPI does not know these models."""
    generate = app.openapi

    def openapi() -> dict[str, Any]:
        document = generate()
        _, schemas = models_json_schema(
            [(RequestDocument, "validation"), (AdminDocument, "validation")],
            ref_template="#/components/schemas/{model}",
        )
        document["components"]["schemas"].update(schemas["$defs"])
        return document

    app.openapi = openapi  # type: ignore[method-assign]


def build_app(catalog: Catalog, writes: Writes, new_feed: Callable[[], EventFeed], not_ready: NotReady) -> FastAPI:
    async def require_caught_up() -> None:
        catalog.require_caught_up()

    router = APIRouter(prefix="/sliceq/v1", responses=ERROR_RESPONSES, dependencies=[Depends(require_caught_up)])

    @router.post(
        "/requests", operation_id="submit", summary="Send a command", openapi_extra={"requestBody": _COMMAND_BODY}
    )
    async def submit(request: Request) -> ResourceView | HostView | FleetView:
        """Takes one record of the requests or admin topic, and gives its subject as it then stands."""
        return await writes.submit(await _read_body(request))

    router.include_router(read_routes(catalog))
    router.include_router(watch_routes(new_feed))

    app = FastAPIOffline(title="sliceq", version=version("sliceq"), redoc_url=None, routes=probe_routes(not_ready))
    app.include_router(router)
    app.add_api_route("/", lambda: RedirectResponse("docs"), include_in_schema=False)
    add_error_handlers(app)
    _describe_commands(app)
    return app
