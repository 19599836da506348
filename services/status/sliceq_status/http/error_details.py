"""The `details` of Google's errors. Given an empty list, SkyPilot finds no error to show."""

from sliceq.api.views import error_json
from sliceq.model.errors import Error
from sliceq.parsing.request_ids import JsonObject


def details_json(reason: str, cause: str | None = None) -> list[JsonObject]:
    info: JsonObject = {"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": reason, "domain": "sliceq"}
    return [{**info, "metadata": {"cause": cause}} if cause else info]


def status_json(error: Error, reason: str | None = None, cause: str | None = None) -> JsonObject:
    """A `google.rpc.Status`. With no reason of a request's, the code's name is the reason."""
    return {**error_json(error), "details": details_json(reason or error.code.name, cause)}
