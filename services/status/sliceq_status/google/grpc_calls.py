"""The gRPC front: lets a call in, and answers Google's RPCs."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, NoReturn

import grpc
from google.protobuf import json_format
from google.protobuf.message import DecodeError

from sliceq.model.errors import Refused
from sliceq.parsing.documents import Invalid
from sliceq.parsing.request_ids import JsonObject
from sliceq_status.access.caller import Caller
from sliceq_status.access.gate import Gate
from sliceq_status.google import grpc_health, grpc_reflection
from sliceq_status.google.messages import message_class, to_message
from sliceq_status.google.rpcs import BINDINGS, Binding, unimplemented
from sliceq_status.google.service import Call, TpuService
from sliceq_status.http.error_details import status_json

_Context = grpc.aio.ServicerContext[Any, Any]

_BY_METHOD = {f"/{binding.service}/{binding.rpc.name}": binding for binding in BINDINGS}


class Dispatcher(grpc.aio.ServerInterceptor):
    """Every call passes here, so none but those for health goes unauthenticated."""

    def __init__(self, service: TpuService, gate: Gate) -> None:
        self._service = service
        self._gate = gate

    async def intercept_service(
        self, continuation: Callable[[Any], Awaitable[Any]], handler_call_details: grpc.HandlerCallDetails
    ) -> Any:
        method = handler_call_details.method
        service, _, name = method.removeprefix("/").partition("/")
        if service == grpc_health.SERVICE:
            return await continuation(handler_call_details)
        try:
            authorization = dict(handler_call_details.invocation_metadata).get("authorization", "")
            caller = await self._gate.admit(str(authorization))
        except Refused as refused:
            return _refusing(refused)
        if binding := _BY_METHOD.get(method):
            return grpc.unary_unary_rpc_method_handler(partial(self._answer, binding, caller))
        if service in grpc_reflection.SERVICES:
            grpc_reflection.describe_services()
        return await continuation(handler_call_details) or _refusing(unimplemented(name))

    async def _answer(self, binding: Binding, caller: Caller, request: bytes, context: _Context) -> bytes:
        try:
            with self._gate.open_calls.holding(caller.name):
                reply = await binding.rpc.answer(self._service, Call(caller, binding.version), _read(binding, request))
        except Refused as refused:
            await _abort(refused, context)
        return to_message(binding.reply_type, reply).SerializeToString()


def _read(binding: Binding, request: bytes) -> JsonObject:
    try:
        return json_format.MessageToDict(message_class(binding.request_type).FromString(request))
    except DecodeError:
        raise Invalid((), f"the request is not a {binding.request_type}") from None
    except json_format.Error as error:  # such as a time or a duration out of range
        raise Invalid((), str(error)) from None


def _refusing(refused: Refused) -> Any:
    async def refuse(_: object, context: _Context) -> NoReturn:
        await _abort(refused, context)

    return grpc.stream_unary_rpc_method_handler(refuse)


async def _abort(refused: Refused, context: _Context) -> NoReturn:
    status = to_message("google.rpc.Status", status_json(refused.error)).SerializeToString()
    await context.abort(grpc.StatusCode[refused.code.name], refused.message, (("grpc-status-details-bin", status),))
