"""Commands as HTTP bodies. Routes parse them as admission does, so FastAPI must be told of their models."""

from functools import cache
from typing import Any

from fastapi import FastAPI, Request
from pydantic.json_schema import models_json_schema

from sliceq.parsing.documents import Invalid
from sliceq.parsing.records import Channel, check_size
from sliceq.parsing.verbs import AdminDocument, RequestDocument
from sliceq_status.http.errors import BodyTooLarge

_EXAMPLE = {
    "create": {
        "parent": "projects/vision/locations/lab-a",
        "queuedResourceId": "train-7",
        "queuedResource": {"tpu": {"nodeSpec": [{"node": {"acceleratorType": "h100-16"}}]}},
    }
}
_COMMAND = {"anyOf": [{"$ref": f"#/components/schemas/{model.__name__}"} for model in (RequestDocument, AdminDocument)]}
COMMAND_BODY = {
    "requestBody": {"required": True, "content": {"application/json": {"schema": _COMMAND, "example": _EXAMPLE}}}
}


def check_body_size(size: int) -> None:
    try:
        check_size(size, Channel.ADMIN)
    except Invalid as error:
        raise BodyTooLarge(error.code, error.message, reason=error.reason) from None


async def read_body(request: Request) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        check_body_size(len(body))
    return bytes(body)


def describe_commands(app: FastAPI) -> None:
    generate = app.openapi

    @cache  # anyone may ask for it, and making it holds up the event loop
    def openapi() -> dict[str, Any]:
        document = generate()
        _, schemas = models_json_schema(
            [(RequestDocument, "validation"), (AdminDocument, "validation")],
            ref_template="#/components/schemas/{model}",
        )
        document["components"]["schemas"].update(schemas["$defs"])
        return document

    app.openapi = openapi  # type: ignore[method-assign]
