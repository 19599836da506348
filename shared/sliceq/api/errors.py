"""Google's error body, whose `code` is the HTTP status and whose `status` names the gRPC code."""

from typing import Any

from pydantic import Field

from sliceq.api.views import View
from sliceq.model.errors import Code

HTTP_STATUS = {
    Code.UNKNOWN: 500,
    Code.INVALID_ARGUMENT: 400,
    Code.DEADLINE_EXCEEDED: 504,
    Code.NOT_FOUND: 404,
    Code.ALREADY_EXISTS: 409,
    Code.PERMISSION_DENIED: 403,
    Code.RESOURCE_EXHAUSTED: 429,
    Code.FAILED_PRECONDITION: 400,
    Code.UNIMPLEMENTED: 501,
    Code.INTERNAL: 500,
    Code.UNAVAILABLE: 503,
    Code.UNAUTHENTICATED: 401,
}


class ErrorDetail(View):
    code: int
    message: str
    status: str
    reason: str | None = Field(None, description="Why, as a word for programs. The set is open")
    field: str | None = Field(None, description="The path of what is wrong in the call, if one thing is")
    details: list[Any] = []


class ErrorBody(View):
    error: ErrorDetail
