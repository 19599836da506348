"""Field types that requests and fleets share."""

import re
from datetime import datetime
from decimal import ROUND_CEILING, Decimal
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidatorFunctionWrapHandler,
    WithJsonSchema,
    WrapValidator,
)

from sliceq.model import limits, names
from sliceq.model.errors import Refused, quoted
from sliceq.model.fleet import EVERY_OTHER_PROJECT
from sliceq.model.sizes import ALL, NONE, memory_text, parse_memory
from sliceq.model.times import SECOND, Millis, from_datetime, to_duration_text, to_rfc3339
from sliceq.parsing.documents import Invalid


def _not_a_flag(value: object) -> object:
    if isinstance(value, bool):
        raise Invalid((), f"must be a number, not {str(value).lower()}")
    return value


# Protobuf's JSON may quote any number, so digits in quotes pass.
Whole = Annotated[int, BeforeValidator(_not_a_flag)]
Number = Annotated[float, BeforeValidator(_not_a_flag)]


def upper(value: Any) -> Any:
    return value.upper() if isinstance(value, str) else value


def check_id(text: str) -> str:
    if not names.is_id(text):
        raise Invalid((), f"{quoted(text)} is not a valid id; use {names.ID_RULE}, other than '-', '.', '..'")
    return text


Id = Annotated[str, AfterValidator(check_id), WithJsonSchema({"type": "string", "pattern": f"^{names.ID_PATTERN}$"})]


def check_project(text: str) -> str:
    if not names.is_project(text):
        raise Invalid((), f"{quoted(text)} is not a valid id; use {names.PROJECT_RULE}, other than '-', '.', '..'")
    return text


ProjectId = Annotated[
    str, AfterValidator(check_project), WithJsonSchema({"type": "string", "pattern": f"^{names.PROJECT_PATTERN}$"})
]
ProjectOrEvery = Annotated[
    str, AfterValidator(lambda text: text if text == EVERY_OTHER_PROJECT else check_project(text))
]


def _parse_memory(value: Any) -> int:
    try:
        return parse_memory(str(value))
    except Refused as refused:
        raise Invalid((), refused.problem) from None


Memory = Annotated[
    int,
    PlainValidator(_parse_memory),
    PlainSerializer(memory_text),
    WithJsonSchema({"type": "string", "examples": ["300G", "512M", "all"]}),
]
"""In MiB, or `ALL`."""


_CORES_IN_WORDS = {"all": ALL, "none": NONE}


def _word_or(value: Any, parse: ValidatorFunctionWrapHandler) -> Any:
    word = value.strip().lower() if isinstance(value, str) else None
    return _CORES_IN_WORDS[word] if word in _CORES_IN_WORDS else parse(value)


Cores = Annotated[
    Whole,
    Field(ge=1, le=limits.CORES_PER_HOST),
    WrapValidator(_word_or),
    PlainSerializer(lambda cores: {ALL: "all", NONE: "none"}.get(cores, cores)),
    WithJsonSchema(
        {"anyOf": [{"type": "integer", "minimum": 1, "maximum": limits.CORES_PER_HOST}, {"enum": [*_CORES_IN_WORDS]}]}
    ),
]


def as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


HostLists = Annotated[
    list[str],
    BeforeValidator(as_list, json_schema_input_type=str | list[str]),
    Field(description="A host list such as gpu[01-04], or a list of them"),
]

_DURATION = re.compile(r"[0-9]{1,20}(\.[0-9]{1,9})?s")


def _parse_duration(value: Any) -> Millis:
    text = value
    if isinstance(value, dict) and value and value.keys() <= {"seconds", "nanos"}:
        text = f"{value.get('seconds', 0)}.{value.get('nanos', 0)!s:0>9}s"
    if not (isinstance(text, str) and _DURATION.fullmatch(text)):
        raise Invalid((), f'{quoted(value)} is not a duration; write seconds with an s, such as "3600s"')
    seconds = Decimal(text[:-1])
    if seconds > limits.DURATION_SECONDS:
        raise Invalid((), f"is past the limit; use at most {limits.DURATION_SECONDS}s")
    return int((seconds * SECOND).to_integral_value(ROUND_CEILING))


def _check_positive(duration: Millis) -> Millis:
    if duration == 0:
        raise Invalid((), "must be longer than 0s; leave it out for no limit")
    return duration


Duration = Annotated[
    Millis,
    PlainValidator(_parse_duration),
    PlainSerializer(to_duration_text),
    WithJsonSchema(
        {
            "anyOf": [
                {"type": "string", "pattern": f"^{_DURATION.pattern}$"},
                {"type": "object", "propertyNames": {"enum": ["seconds", "nanos"]}},
            ]
        }
    ),
]
PositiveDuration = Annotated[Duration, AfterValidator(_check_positive)]


def _parse_timestamp(value: Any) -> Millis:
    try:
        moment = datetime.fromisoformat(value.upper())
    except (AttributeError, ValueError):
        raise Invalid((), f"{quoted(value)} is not an RFC 3339 time, such as 2027-01-05T09:30:00Z") from None
    if moment.tzinfo is None:
        raise Invalid((), f"{quoted(value)} has no time zone; write it like {moment:%Y-%m-%dT%H:%M:%S}Z")
    if not 0 <= from_datetime(moment) < limits.END_OF_TIME:
        raise Invalid((), f"{quoted(value)} is out of range; use a year from 1970 to 8999")
    return from_datetime(moment)


Timestamp = Annotated[
    Millis,
    PlainValidator(_parse_timestamp),
    PlainSerializer(to_rfc3339),
    WithJsonSchema({"type": "string", "format": "date-time"}),
]
