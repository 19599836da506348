"""A node template, in protobuf's own JSON. sliceq stores whatever a producer put there, in any spelling."""

from collections.abc import Callable
from functools import cache
from typing import Any

from google.protobuf import json_format

from sliceq.model.errors import quoted
from sliceq.parsing.documents import FieldPath, Invalid
from sliceq.parsing.request_ids import JsonObject
from sliceq_status.google.messages import Version, message_class

_NODE = f"{Version.ALPHA.package}.Node"  # it has every input field of v2's
_OUTPUT_ONLY = frozenset(
    f"{_NODE}.{field}"
    for field in (
        *("name", "id", "state", "health", "health_description", "create_time", "symptoms", "upcoming_maintenance"),
        *("network_endpoints", "queued_resource", "multislice_node", "api_version"),
    )
)

_OnFlaw = Callable[[Invalid], None]


def checked_node(node: JsonObject, at: FieldPath) -> JsonObject:
    """Refuses a value that Google's type cannot hold."""

    def refuse(flaw: Invalid) -> None:
        raise flaw

    return _conform(node, _NODE, at, refuse)


def readable_node(node: JsonObject) -> JsonObject:
    """Leaves such a value out, or one request would break every client's listing."""
    return _conform(node, _NODE, (), lambda _: None)


@cache
def _fields(type_: str) -> dict[str, Any]:
    return {key: field for field in message_class(type_).DESCRIPTOR.fields for key in (field.name, field.json_name)}


def _conform(given: Any, type_: str, at: FieldPath, on_flaw: _OnFlaw) -> JsonObject:
    if not isinstance(given, dict):
        on_flaw(Invalid(at, f"must be an object, not {quoted(given)}"))
        return {}
    result: JsonObject = {}
    for key, value in given.items():
        field = _fields(type_).get(key)
        if value is None or (field and field.full_name in _OUTPUT_ONLY):
            continue
        if field is None:
            result[key] = value
        elif field.json_name in result:
            on_flaw(Invalid((*at, field.json_name), "given twice, in two spellings; keep one"))
        else:
            result.update(_conform_field(field, value, (*at, field.json_name), on_flaw))
    return result


def _conform_field(field: Any, value: Any, at: FieldPath, on_flaw: _OnFlaw) -> JsonObject:
    inner = field.message_type
    is_map = inner is not None and inner.GetOptions().map_entry
    if field.is_repeated and not is_map and not isinstance(value, list):
        value = [value]
    if inner is None or is_map:
        return _plain_field(field, value, at, on_flaw)
    if field.is_repeated:
        return {field.json_name: [_conform(each, inner.full_name, (*at, n), on_flaw) for n, each in enumerate(value)]}
    return {field.json_name: _conform(value, inner.full_name, at, on_flaw)}


def _plain_field(field: Any, value: Any, at: FieldPath, on_flaw: _OnFlaw) -> JsonObject:
    holder = message_class(field.containing_type.full_name)()
    try:
        return json_format.MessageToDict(json_format.ParseDict({field.json_name: value}, holder))
    except (json_format.ParseError, OverflowError):
        on_flaw(Invalid(at, f"must be {_expected(field)}, not {quoted(value)}"))
        return {}


def _expected(field: Any) -> str:
    if field.enum_type:
        return f"one of {', '.join(field.enum_type.values_by_name)}"
    if field.message_type:
        return "an object whose values are text"
    kind = {field.TYPE_STRING: "text", field.TYPE_BOOL: "true or false"}.get(field.type, "a whole number")
    return f"a list of {kind}" if field.is_repeated else kind
