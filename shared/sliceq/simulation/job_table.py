"""A CSV of jobs, as people save it."""

import csv
import difflib
import io
import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import NamedTuple

from sliceq.model.errors import Refused, SliceqError, quoted
from sliceq.model.sizes import memory_text, parse_memory
from sliceq.parsing.documents import closest
from sliceq.parsing.typed_times import Unreadable, seconds_in

REQUIRED = ("id", "submit", "duration", "chips")
_DISTINCTIVE = ("project", "tier", "limit", "priority", "pool", "owner", "resumable")
# Other columns look like these, such as `score` and `queued`, so one that does gets only a warning.
_OTHER_NAMES = {
    "cores": re.compile(r"(n|num|req|alloc)?[ _]?(v?cpu|core)s?([ _]?cores)?"),
    "memory": re.compile(r"(req)?[ _]?(mem|memory|ram)[ _(]*([kmgt]i?b)?\)?"),
    "queue": re.compile(r"partition|queue[ _]?name"),
    "qos": re.compile(r"quality of service"),
}
OPTIONAL = (*_DISTINCTIVE, *_OTHER_NAMES)

_FLAGS = dict.fromkeys(("true", "yes", "y", "1"), True) | dict.fromkeys(("false", "no", "n", "0"), False)
_SEPARATORS = "|;,\t"
_HEADER_WITHIN_LINES = 50
_HEADER_WIDTH = 4096

_PLAIN = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,2})?")
_GROUPED_BY_COMMA = re.compile(r"[+-]?[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]+)?")
_DECIMAL_COMMA = re.compile(r"[+-]?([0-9]+|[1-9][0-9]{0,2}(\.[0-9]{3})+),[0-9]+")
_GROUPED_BY_POINT = re.compile(r"[+-]?[1-9][0-9]{0,2}(\.[0-9]{3})+")
_WITH_A_UNIT = re.compile(r"([0-9][0-9.,'\s]*+)([KMGTP]i?B?)", re.IGNORECASE)
_DURATION = re.compile(r"[0-9.]+ ?[-:wdhms]|P[0-9T]", re.IGNORECASE)


class BadRow(SliceqError):
    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line}: {problem}")


class Row:
    def __init__(self, line: int, cells: dict[str, str], separator: str) -> None:
        self.line = line
        self._cells = cells
        self._separator = separator

    def text(self, column: str) -> str | None:
        text = self._cells.get(column) or None
        if text is None and column in REQUIRED:
            raise BadRow(self.line, f"{column} is empty")
        return text

    def number(self, column: str) -> Decimal | None:
        text = self.text(column)
        return None if text is None else self._number_in(column, text)

    def _number_in(self, column: str, text: str) -> Decimal:
        if text.isascii() and text.isdigit():
            return Decimal(text)
        readings = _readings(re.sub(r"[\s']", "", text), self._separator)
        if not readings:
            raise BadRow(self.line, f"{column} must be a number, not {quoted(text)}")
        if len(readings) > 1:
            either = " or ".join(str(reading) for reading in sorted(readings))
            raise BadRow(self.line, f"{column} {quoted(text)} could be {either}; write it without separators")
        return readings.pop()

    def seconds(self, column: str) -> Decimal | None:
        """A number, or a duration such as `2h` or `1-12:00:00`."""
        text = self.text(column)
        if text is None or not _DURATION.match(text):
            return self.number(column)
        try:
            return Decimal(str(seconds_in(text)))
        except Unreadable as error:
            raise BadRow(self.line, f"{column} {error}") from None

    def memory(self, column: str) -> str | None:
        """A size such as `300G`, whose number may be written as any other of the file."""
        if (text := self.text(column)) is None:
            return None
        if match := _WITH_A_UNIT.fullmatch(text):
            text = f"{self._number_in(column, match[1].strip()):f}{match[2]}"
        try:
            return memory_text(parse_memory(text))
        except Refused as refused:
            raise BadRow(self.line, f"{column} {refused.problem}") from None

    def flag(self, column: str) -> bool:
        text = self.text(column) or "false"
        if text.lower() not in _FLAGS:
            raise BadRow(self.line, f"{column} must be true or false, not {quoted(text)}")
        return _FLAGS[text.lower()]

    def whole(self, column: str) -> int | None:
        number = self.number(column)
        if number is not None and number != number.to_integral_value():
            raise BadRow(self.line, f"{column} must be a whole number, not {number}")
        return None if number is None else int(number)


def _readings(text: str, separator: str) -> set[Decimal]:
    """What a number may mean. Files with semicolons come from places where 1.234 is a thousand or so."""
    readings = set()
    if _PLAIN.fullmatch(text) or _GROUPED_BY_COMMA.fullmatch(text):
        readings.add(Decimal(text.replace(",", "")))
    comma_may_be_decimal = _DECIMAL_COMMA.fullmatch(text) and (separator != "," or not readings)
    point_may_group = _GROUPED_BY_POINT.fullmatch(text) and (separator == ";" or not readings)
    if comma_may_be_decimal or point_may_group:
        readings.add(Decimal(text.replace(".", "").replace(",", ".")))
    return readings


def _columns(cells: list[str]) -> list[str]:
    return [cell.strip().lower() for cell in cells]


class _Header(NamedTuple):
    offset: int
    """How many lines come before it."""
    separator: str
    missing: list[str]
    """The required columns that it lacks."""


def _possible_headers(lines: list[str]) -> Iterator[_Header]:
    for offset, line in enumerate(lines[:_HEADER_WITHIN_LINES]):
        for separator in _SEPARATORS:
            columns = _columns(next(csv.reader([line[:_HEADER_WIDTH]], delimiter=separator, skipinitialspace=True), []))
            yield _Header(offset, separator, [column for column in REQUIRED if column not in columns])


def _find_header(lines: list[str]) -> _Header:
    """The first line and separator that give most of the required columns."""
    of_an_empty_file = _Header(0, ",", list(REQUIRED))
    header = min(_possible_headers(lines), key=lambda each: len(each.missing), default=of_an_empty_file)
    if header.missing:
        raise BadRow(header.offset + 1, f"the header lacks {', '.join(header.missing)}; it needs {', '.join(REQUIRED)}")
    return header


def _check_header(line: int, columns: list[str], warn: Callable[[str], None]) -> None:
    for column in filter(None, columns):
        if columns.count(column) > 1:
            raise BadRow(line, f"the column {quoted(column)} is there twice")
        if column in REQUIRED + OPTIONAL:
            continue
        if meant := closest(column, [known for known in _DISTINCTIVE if known not in columns]):
            raise BadRow(line, f"unknown column {quoted(column)}; did you mean {meant!r}?")
        for known, other_names in _OTHER_NAMES.items():
            if known not in columns and (other_names.fullmatch(column) or _is_a_slip_for(known, column)):
                warn(f"line {line}: the column {quoted(column)} is skipped; to use it, name it {known!r}")


def _is_a_slip_for(known: str, column: str) -> bool:
    return bool(difflib.get_close_matches(column[:100], [known], cutoff=0.8))


def read_rows(text: str, warn: Callable[[str], None]) -> Iterator[Row]:
    """Skips titles above the header, empty rows, and columns that are plainly not ours."""
    lines = io.StringIO(text).readlines()
    start, separator, _ = _find_header(lines)
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
    try:
        columns = _columns(next(reader))
        _check_header(start + 1, columns, warn)
        for raw in reader:
            line, cells = start + reader.line_num, [cell.strip() for cell in raw]
            if not any(cells) or cells[0].startswith(("#", "```")) or _columns(cells) == columns:
                continue
            if any(cells[len(columns) :]):
                raise BadRow(line, f"{len(cells)} cells under {len(columns)} columns; is a separator not in quotes?")
            yield Row(line, dict(zip(columns, cells, strict=False)), separator)
    except csv.Error as error:
        raise BadRow(start + reader.line_num, str(error)) from None
