"""Every failure leaves as Google's error body."""

from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from sliceq.api.errors import HTTP_STATUS, ErrorBody, ErrorDetail
from sliceq.model.errors import Code, ErrorReason, Refused, quoted
from sliceq.runtime.stopping import STOPPING
from sliceq_status.http.error_details import details_json

ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": ErrorBody, "description": "Refused; the message names the cause"},
    503: {"model": ErrorBody, "description": "Unavailable for now; a retry with the same requestId is safe"},
}

_GOOGLES_ROUTES = ("/v2/", "/v2alpha1/")
"""Their errors have no keys but Google's, for clients that parse strictly."""


class BodyTooLarge(Refused):
    """gRPC has no code for HTTP's 413."""


def refuse_if_stopping() -> None:
    """For calls that wait. They would end at once, and their clients ask again at once."""
    if STOPPING.is_set():
        raise Refused(Code.UNAVAILABLE, "this status replica is stopping; try again")


def refusal_response(refused: Refused, path: str, status: int | None = None, headers: Any = None) -> Response:
    if isinstance(refused, BodyTooLarge):
        status, headers = 413, {"connection": "close"}
    if refused.code is Code.UNAUTHENTICATED:
        headers = {"www-authenticate": 'Bearer realm="sliceq"'}  # httplib2 fails on a scheme with no parameter
    is_googles = path.startswith(_GOOGLES_ROUTES)
    error = ErrorDetail(
        code=status or HTTP_STATUS[refused.code],
        message=refused.message,
        status=refused.code.name,
        reason=None if is_googles else refused.reason,
        field=None if is_googles else refused.field,
        details=details_json(refused.error),
    )
    body = ErrorBody(error=error).model_dump_json(exclude_none=True)
    return Response(body, error.code, headers, media_type="application/json")


def add_error_handlers(app: FastAPI) -> None:
    @app.exception_handler(Refused)
    async def refused(request: Request, error: Refused) -> Response:
        return refusal_response(error, request.scope["path"])

    @app.exception_handler(ClientDisconnect)
    async def gone(request: Request, error: ClientDisconnect) -> Response:
        """An agent drops its call whenever it has more to say, so this is worth no traceback."""
        return await refused(request, Refused(Code.INVALID_ARGUMENT, "the connection closed before the body had come"))

    @app.exception_handler(RequestValidationError)
    async def bad_parameter(request: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        problem, field = f"{first['msg']}; not {quoted(first['input'])}", str(first["loc"][1])
        refusal = Refused(Code.INVALID_ARGUMENT, problem, field=field, reason=ErrorReason.INVALID_VALUE)
        return await refused(request, refusal)

    @app.exception_handler(HTTPException)
    async def no_route(request: Request, error: HTTPException) -> Response:
        code = Code.NOT_FOUND if error.status_code == 404 else Code.UNIMPLEMENTED
        message = f"there is no route {request.method} {quoted(request.url.path)}; see /docs"
        return refusal_response(Refused(code, message), request.scope["path"], error.status_code, error.headers)
