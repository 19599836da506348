"""Tells what a newer release has written from damage. Writers stop on it; readers pass over it."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from sliceq.model.errors import SliceqError, quoted
from sliceq.model.formats import CURRENT

# How msgspec words an enum's value, or a union's tag, that it does not know.
_UNKNOWN_VALUE = re.compile(r"Invalid (?:enum )?value (?P<value>.*) - at `\$\.?(?P<path>[^`]*)`", re.DOTALL)
_PATH_PART = re.compile(r"\.\.\.|\w+")

_encode = msgspec.json.Encoder().encode


class TooNew(SliceqError):
    def __init__(self, record: str, detail: str) -> None:
        super().__init__(f"{record} {detail}, from a newer sliceq; upgrade sliceq here before it goes on.")


def check_format(record: str, needed: int) -> None:
    if needed > CURRENT:
        raise TooNew(record, f"needs format version {needed}, above {CURRENT}")


def decode_known_values(decoder: msgspec.json.Decoder[Any], data: msgspec.Raw, record: str) -> Any:
    """Raises `TooNew` for an unknown verb or enum value. Unknown fields are dropped."""
    try:
        return decoder.decode(data)
    except msgspec.ValidationError as error:
        if unknown := _UNKNOWN_VALUE.fullmatch(str(error)):
            raise TooNew(record, f"has the unknown value {unknown['value'][:80]} at {unknown['path']}") from None
        raise


def decode_wholly(decoder: msgspec.json.Decoder[Any], data: msgspec.Raw, record: str) -> Any:
    """Raises `TooNew` for an unknown field too. What encodes to the same bytes has none, and needs no search."""
    value = decode_known_values(decoder, data, record)
    if _encode(value) != bytes(data):
        for path in _unknown_fields(value, msgspec.json.decode(data), ""):
            raise TooNew(record, f"has the unknown field {quoted(path.removeprefix('.'))}")
    return value


def _unknown_fields(value: object, stored: Any, path: str) -> Iterator[str]:
    if isinstance(value, msgspec.Struct):
        attributes = dict(zip(value.__struct_encode_fields__, value.__struct_fields__, strict=True))
        for key, part in stored.items():
            if key in attributes:
                yield from _unknown_fields(getattr(value, attributes[key]), part, f"{path}.{key}")
            elif key != value.__struct_config__.tag_field:
                yield f"{path}.{key}"
    elif isinstance(value, dict):
        for key, each in value.items():
            yield from _unknown_fields(each, stored[key], f"{path}.{key}")
    elif isinstance(value, tuple | list):
        for index, each in enumerate(value):
            yield from _unknown_fields(each, stored[index], f"{path}[{index}]")


def decode_what_is_known(decoder: msgspec.json.Decoder[Any], data: msgspec.Raw) -> Any | None:
    """A field with an unknown value counts as absent. None if the record cannot do without it."""
    document = None
    while True:
        try:
            return decoder.decode(data if document is None else _encode(document))
        except msgspec.ValidationError as error:
            if not (unknown := _UNKNOWN_VALUE.fullmatch(str(error))):
                if document is None:
                    raise
                return None
            document = document or msgspec.json.decode(data)
            if not _drop(document, _PATH_PART.findall(unknown["path"])):
                return None


def _drop(document: Any, path: list[str]) -> bool:
    """False if the path does not lead to one field: msgspec's paths leave a dict's keys out."""
    *parents, field = path
    if "..." in path or field.isdigit():
        return False
    for part in parents:
        document = document[int(part) if part.isdigit() else part]
    del document[field]
    return True
