"""The base of every input model, and the wording of what is wrong with an input."""

import difflib
from collections.abc import Iterable
from enum import StrEnum
from functools import cache
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic.alias_generators import to_camel
from pydantic_core import ErrorDetails

from sliceq.model.errors import Code, ErrorReason, Refused, quoted

FieldPath = tuple[str | int, ...]


class Flaw(StrEnum):
    """Kinds of bad input, few enough to label a metric."""

    EMPTY = "empty"
    TOO_LARGE = "too-large"
    NOT_JSON = "not-json"
    UNKNOWN_KEY = "unknown-key"
    MISSING_FIELD = "missing-field"
    INVALID_VALUE = "invalid-value"


_FIELD_LENGTH, _PROBLEM_LENGTH = 1000, 6000
"""A refusal is stored, and must fit a record whatever it quotes."""


class Invalid(Refused, ValueError):
    """Bad input. Raised inside a validator, `path` continues from that validator's place."""

    def __init__(
        self, path: FieldPath, problem: str, flaw: Flaw = Flaw.INVALID_VALUE, reason: ErrorReason | None = None
    ) -> None:
        field = _dotted(path)[:_FIELD_LENGTH]
        reason = reason or ErrorReason[flaw.name]
        super().__init__(Code.INVALID_ARGUMENT, problem[:_PROBLEM_LENGTH], field=field, reason=reason)
        self.path = path
        self.flaw = flaw


def _dotted(path: FieldPath) -> str:
    parts = (f"[{part}]" if isinstance(part, int) else f".{repr(part[:140])[1:-1]}" for part in path)
    return "".join(parts).removeprefix(".")


def closest(word: str, known: Iterable[str]) -> str | None:
    """The known word that it may be a slip for, or the start of."""
    choices = list(known)
    longer = [each for each in choices if len(word) > 3 and each.startswith(word)]
    return longer[0] if len(longer) == 1 else next(iter(difflib.get_close_matches(word[:100], choices, n=1)), None)


def suggest(word: str, known: Iterable[str]) -> str:
    choices = list(known)
    close = closest(word, choices)
    return f"did you mean {close!r}?" if close else f"use one of: {', '.join(choices[:20]) or '(none)'}"


_key_of = cache(to_camel)


class Document(BaseModel):
    """Takes camelCase and snake_case keys, reads null as absent, and refuses keys it does not know."""

    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", defer_build=True)

    @classmethod
    def spelling(cls, key: str) -> str:
        """The form in which keys are compared."""
        return key

    @classmethod
    @cache
    def _keys(cls) -> dict[str, str]:
        aliases = {name: field.alias or name for name, field in cls.model_fields.items()}
        return {cls.spelling(key): alias for name, alias in aliases.items() for key in (name, alias)}

    @classmethod
    @cache
    def _aliases(cls) -> frozenset[str]:
        return frozenset(cls._keys().values())

    @model_validator(mode="before")
    @classmethod
    def _normalize_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        keys = cls._keys()
        if data.keys() <= cls._aliases() and None not in data.values():
            return data
        normalized = {}
        for key, value in data.items():
            alias = keys.get(cls.spelling(key))
            if alias is None and cls.model_config["extra"] == "allow":
                normalized[key] = value
            elif alias is None:
                cure = suggest(key, dict.fromkeys(keys.values())) if keys else "this object takes none"
                raise Invalid((key,), f"unknown key; {cure}", Flaw.UNKNOWN_KEY)
            elif alias in normalized:
                raise Invalid((alias,), "given twice, in two spellings; keep one")
            elif value is not None:
                normalized[alias] = value
        return normalized

    def given(self, *fields: str) -> list[str]:
        """The keys of those fields that are present."""
        return [_key_of(field) for field in fields if getattr(self, field) is not None]

    def at_most_one_of(self, *fields: str) -> None:
        given = self.given(*fields)
        if len(given) > 1:
            raise Invalid((), f"{' and '.join(given)} exclude each other; keep one")


_EXPECTED = {
    "model_type": "an object",
    "dict_type": "an object",
    "list_type": "a list",
    "tuple_type": "a list",
    "string_type": "text",
    "bool_type": "true or false",
    "bool_parsing": "true or false",
    "int_type": "a whole number",
    "int_parsing": "a whole number",
    "int_from_float": "a whole number",
    "float_type": "a number",
    "float_parsing": "a number",
}


def _explain(detail: ErrorDetails, at: FieldPath, has_secrets: bool) -> Invalid:
    path = at + tuple(part for part in detail["loc"] if part != "[key]")
    cause = detail.get("ctx", {}).get("error")
    if isinstance(cause, Invalid):
        return Invalid(path + cause.path, cause.problem, cause.flaw)
    if detail["type"] == "missing":
        return Invalid(path, "is required; add it", Flaw.MISSING_FIELD)
    if detail["type"] in ("too_long", "string_too_long"):
        units = "characters" if isinstance(detail["input"], str) else "entries"
        return Invalid(
            path, f"is past the limit of {detail['ctx']['max_length']:,} {units}", reason=ErrorReason.TOO_LARGE
        )
    found = "" if has_secrets else f", not {quoted(detail['input'])}"
    if detail["type"] in _EXPECTED:
        return Invalid(path, f"must be {_EXPECTED[detail['type']]}{found}")
    rule = detail["msg"].replace("Input should", "must").replace(" after validation", "")
    found = "" if isinstance(detail["input"], list | dict) else found
    return Invalid(path, f"{rule[0].lower()}{rule[1:]}{found}")


D = TypeVar("D", bound=BaseModel)


def validate(model: type[D], data: object, at: FieldPath = (), *, has_secrets: bool = False) -> D:
    """The model, or `Invalid` for the first thing that is wrong. With `has_secrets`, it quotes nothing it found."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise _explain(error.errors(include_url=False)[0], at, has_secrets) from None
