"""Gives a command a `requestId`, so that it can be sent again safely and its answer can be found."""

import uuid
from collections.abc import Mapping
from typing import Any

JsonObject = dict[str, Any]


def verb_body(command: Mapping[str, Any]) -> JsonObject | None:
    """The object under the verb of a command that may be malformed."""
    return next((body for body in command.values() if isinstance(body, dict)), None)


def with_request_id(command: Mapping[str, Any], request_id: str | None = None) -> JsonObject:
    """An id that it has is kept."""
    body = verb_body(command)
    key = "request_id" if body and "request_id" in body else "requestId"
    if body is None or body.get(key) not in (None, ""):
        return dict(command)
    return {
        verb: {**body, key: request_id or str(uuid.uuid4())} if value is body else value
        for verb, value in command.items()
    }
