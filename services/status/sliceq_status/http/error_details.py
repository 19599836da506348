"""Errors in Google's shape. Its `Status` has no place for a reason or a field, so they go in `details`."""

from sliceq.api.views import google_error
from sliceq.model.errors import Error, Refused
from sliceq.parsing.request_ids import JsonObject


def details_json(error: Error, request_reason: str | None = None, cause: str | None = None) -> list[JsonObject]:
    """`ErrorInfo.reason` is documented as a failed request's reason, or else the code's name.

    There is always one, since SkyPilot finds no error to show in an empty list.
    """
    reason = error.reason or error.code.name
    metadata = {"reason": reason, "field": error.field, "cause": cause}
    details: list[JsonObject] = [
        {
            "@type": "type.googleapis.com/google.rpc.ErrorInfo",
            "reason": request_reason or error.code.name,
            "domain": "sliceq",
            "metadata": {key: value for key, value in metadata.items() if value},
        }
    ]
    if error.field and request_reason is None:
        violation = {"field": error.field, "description": Refused.of(error).problem}
        details.append({"@type": "type.googleapis.com/google.rpc.BadRequest", "fieldViolations": [violation]})
    return details


def status_json(error: Error, request_reason: str | None = None, cause: str | None = None) -> JsonObject:
    """A `google.rpc.Status`."""
    return {**google_error(error), "details": details_json(error, request_reason, cause)}
