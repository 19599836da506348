"""Files that people write: their text, and YAML in which every scalar stays text."""

import io
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from sliceq.model import limits
from sliceq.model.errors import SliceqError
from sliceq.model.fleet import Fleet
from sliceq.parsing.documents import Invalid, validate
from sliceq.parsing.fleet import FleetDocument
from sliceq.parsing.records import Channel, load
from sliceq.parsing.request_ids import JsonObject

KEPT_TAGS = ("tag:yaml.org,2002:null", "tag:yaml.org,2002:merge")


class _TextLoader(yaml.SafeLoader):
    """YAML would read the hosts `010` and `no` as 8 and false. The models convert where they need to."""

    yaml_implicit_resolvers = {
        first: [(tag, pattern) for tag, pattern in resolvers if tag in KEPT_TAGS]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise yaml.MarkedYAMLError(problem="a key must be plain text", problem_mark=key.start_mark)
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
            seen.add(key.value)
            if key.tag != KEPT_TAGS[1]:
                key.tag = "tag:yaml.org,2002:str"
        return node


def read_bytes(path: Path, most_bytes: int | None = None) -> bytes:
    """The path `-` is standard input."""
    path = Path("/dev/stdin") if path == Path("-") else path
    try:
        if most_bytes is not None and path.stat().st_size > most_bytes:
            raise SliceqError(f"{path}: the file is past the limit of {most_bytes} bytes")
        return path.read_bytes()
    except OSError as error:
        raise SliceqError(f"{path}: {error.strerror}") from None


def lines_in(data: bytes, errors: str = "strict") -> io.TextIOWrapper:
    return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", errors)


def text_in(path: Path, data: bytes) -> str:
    try:
        return lines_in(data).read()
    except UnicodeDecodeError:
        raise SliceqError(f"{path}: the file is not UTF-8 text; save it as UTF-8") from None


def read_text(path: Path, most_bytes: int | None = None) -> str:
    return text_in(path, read_bytes(path, most_bytes))


def read_json_object(path: Path) -> JsonObject:
    text = read_text(path, limits.ADMIN_BYTES)
    try:
        return load(text.encode(), Channel.ADMIN)
    except Invalid as error:
        raise SliceqError(f"{path}: {error}") from None


_HINTS = {
    "[": "put a host list with brackets in quotes",
    "\t": "indent with spaces, not tabs",
    "`": "remove Markdown's ``` lines",
}
"""By the character at which YAML gave up."""


def _hint(text: str, position: int) -> str:
    """YAML's own messages do not name what pasting and editors leave behind."""
    if hint := _HINTS.get(text[position : position + 1]):
        return f"; {hint}"
    before, found, _ = text.partition("\N{NO-BREAK SPACE}")
    line = before.count("\n") + 1
    return f"; line {line} has a no-break space, where YAML needs a plain one" if found else ""


def load_yaml(path: Path) -> object:
    text = read_text(path, limits.ADMIN_BYTES)
    try:
        return yaml.load(text, _TextLoader)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        assert mark is not None
        hint = _hint(text, mark.index)
        raise SliceqError(f"{path}: line {mark.line + 1}, column {mark.column + 1}: {error.problem}{hint}") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise SliceqError(f"{path}: not YAML: {str(error).splitlines()[0]}") from None


def read_fleet_file(path: Path) -> dict[str, Fleet]:
    document = load_yaml(path)
    if not isinstance(document, dict):
        raise SliceqError(f"{path}: a fleet file starts with `locations:`")
    try:
        return validate(FleetDocument, document).to_fleets()
    except Invalid as error:
        raise SliceqError(f"{path}: {error}") from None


class Imported(NamedTuple):
    fleet_file: str
    left_out: list[str]
