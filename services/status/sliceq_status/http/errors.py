"""Every failure leaves as Google's error body."""

from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from sliceq.api.errors import HTTP_STATUS, ErrorBody, ErrorDetail
from sliceq.model.errors import Code, Refused, quoted
from sliceq.runtime.stopping import STOPPING
from sliceq_status.http.error_details import details_json

ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": ErrorBody, "description": "Refused; the message names the cause"},
    503: {"model": ErrorBody, "description": "Unavailable for now; a retry with the same requestId is safe"},
}


class BodyTooLarge(Refused):
    """gRPC has no code for HTTP's 413."""


def refuse_if_stopping() -> None:
    """For calls that wait. They would end at once, and their clients ask again at once."""
    if STOPPING.is_set():
        raise Refused(Code.UNAVAILABLE, "this status replica is stopping; try again")


def refusal_response(refused: Refused) -> Response:
    if isinstance(refused, BodyTooLarge):
        return error_response(refused.code, refused.message, 413, {"connection": "close"})
    return error_response(refused.code, refused.message)


def error_response(code: Code, message: str, status: int | None = None, headers: Any = None) -> Response:
    status = status or HTTP_STATUS[code]
    if code is Code.UNAUTHENTICATED:
        headers = {"www-authenticate": 'Bearer realm="sliceq"'}  # httplib2 fails on a scheme with no parameter
    body = ErrorBody(error=ErrorDetail(code=status, message=message, status=code.name, details=details_json(code.name)))
    return Response(body.model_dump_json(), status, headers, media_type="application/json")


def add_error_handlers(app: FastAPI) -> None:
    @app.exception_handler(Refused)
    async def refused(_: Request, error: Refused) -> Response:
        return refusal_response(error)

    @app.exception_handler(ClientDisconnect)
    async def gone(_: Request, error: ClientDisconnect) -> Response:
        """An agent drops its call whenever it has more to say, so this is worth no traceback."""
        return error_response(Code.INVALID_ARGUMENT, "the connection closed before the body had come")

    @app.exception_handler(RequestValidationError)
    async def bad_parameter(_: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        return error_response(Code.INVALID_ARGUMENT, f"{first['loc'][1]}: {first['msg']}; not {quoted(first['input'])}")

    @app.exception_handler(HTTPException)
    async def no_route(request: Request, error: HTTPException) -> Response:
        code = Code.NOT_FOUND if error.status_code == 404 else Code.UNIMPLEMENTED
        message = f"there is no route {request.method} {quoted(request.url.path)}; see /docs"
        return error_response(code, message, error.status_code, error.headers)
