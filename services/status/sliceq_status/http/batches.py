"""Many commands in one call. They are published together, so they share a few commits and not one each."""

import asyncio
from typing import Any

from fastapi import APIRouter, Request

from sliceq.api.views import BatchView, ErrorView, ResourceView, ResultView, error_json
from sliceq.model import limits
from sliceq.model.errors import Code, Refused
from sliceq.parsing import records
from sliceq.parsing.documents import Invalid
from sliceq.parsing.records import Channel
from sliceq.parsing.request_ids import JsonObject
from sliceq_status.access.caller import Caller
from sliceq_status.access.demands import User
from sliceq_status.http.bodies import read_body
from sliceq_status.store.writes import Writes

_COMMANDS = {
    "type": "array",
    "items": {"$ref": "#/components/schemas/RequestDocument"},
    "maxItems": limits.COMMANDS_PER_BATCH,
}
_SCHEMA = {"type": "object", "properties": {"commands": _COMMANDS}, "required": ["commands"]}
_BODY = {"requestBody": {"required": True, "content": {"application/json": {"schema": _SCHEMA}}}}


def _commands_in(batch: JsonObject) -> list[JsonObject]:
    commands: Any = batch.get("commands")
    if len(batch) != 1 or not isinstance(commands, list) or not all(isinstance(each, dict) for each in commands):
        raise Invalid(("commands",), "must be a list of commands, and the only key")
    if len(commands) > limits.COMMANDS_PER_BATCH:
        raise Invalid(("commands",), f"is past the limit of {limits.COMMANDS_PER_BATCH}; send several batches")
    if any(records.channel_of(each) is not Channel.REQUESTS for each in commands):
        raise Invalid(("commands",), "may not have an operator's command; send that on its own")
    return commands


async def _result(writes: Writes, command: JsonObject, caller: Caller) -> ResultView:
    try:
        resource = await writes.outcome_of(command, caller)
    except Refused as refused:
        return ResultView(error=ErrorView(**error_json(refused.error)))
    assert isinstance(resource, ResourceView)
    return ResultView(resource=resource)


def batch_routes(writes: Writes) -> APIRouter:
    router = APIRouter()

    @router.post("/requests:batch", operation_id="submitBatch", summary="Send many commands", openapi_extra=_BODY)
    async def batch(caller: User, request: Request) -> BatchView:
        """Each is carried out or refused on its own, in no set order. After a 503, send all again with the same ids."""
        commands = _commands_in(records.load(await read_body(request), Channel.ADMIN))
        results = await asyncio.gather(*(_result(writes, each, caller) for each in commands))
        for result in results:
            if result.error and result.error.code == Code.UNAVAILABLE.value:
                raise Refused(Code.UNAVAILABLE, result.error.message, reason=result.error.reason)
        return BatchView(results=results)

    return router
