"""Flags' limits and times. Each says so when it has chosen between two readings."""

import re
from datetime import datetime
from typing import Any

import click

from sliceq.model.errors import quoted
from sliceq.model.times import Millis, from_datetime, from_seconds, span
from sliceq.parsing.typed_times import (
    NO_LIMIT,
    Unreadable,
    clock_change_note,
    local_instant,
    moment_in,
    next_moment_in,
    seconds_in,
)
from sliceq.runtime.clock import now
from sliceq_cli.options import Duration
from sliceq_cli.output import note

_BARE_NUMBER = re.compile(r"[0-9.]+")
_FUTURE_FORMS = "16:00, tomorrow, now+1hour, 2027-01-05T09:30 or 2027-01-05T09:30Z, nor a duration such as 2h"
_PAST_FORMS = '2027-01-05T09:30:00Z, "2027-01-05 09:30" in local time, "14:00 yesterday" or "2h ago"'


def _tell(param: click.Parameter | None, value: object, reading: str) -> None:
    note(f"Note: {param.opts[0] if param else 'the value'} {value} {reading}.")


def _shown(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S %Z}"


class Limit(Duration):
    """For a flag whose like in Slurm counts minutes. Gives None for no limit."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if str(value).lower() in NO_LIMIT:
            return None
        seconds = super().convert(value, param, ctx)
        if seconds and _BARE_NUMBER.fullmatch(str(value).strip()):
            _tell(param, value, f"means {value} seconds, not minutes as in Slurm; write {value}s or {value}m")
        return seconds


class _Time(Duration):
    name = "time"
    forms: str

    def __init__(self, is_later: bool = False) -> None:
        """`is_later` chooses the second of a time that comes twice."""
        self._is_later = is_later

    def _zoned(
        self, moment: datetime | None, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> datetime:
        if moment is None:
            self.fail(f"{quoted(value)} is not a time such as {self.forms}", param, ctx)
        try:
            zoned, doubt = local_instant(moment, self._is_later), clock_change_note(moment, self._is_later)
        except (ValueError, OverflowError, OSError):
            self.fail(f"{quoted(value)} is out of range", param, ctx)
        if doubt:
            _tell(param, value, f"{doubt}; add an offset to choose")
        return zoned


class Moment(_Time):
    """Gives a time, or seconds from now."""

    forms = _FUTURE_FORMS

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        text = str(value).strip().lower()
        if from_now := re.fullmatch(r"now(?:\s*\+(.+))?|\+(.+)", text):
            return super().convert(from_now[1] or from_now[2] or "0", param, ctx)
        if (seconds := _seconds_if_a_duration(text)) is not None:
            if seconds and re.fullmatch(r"[0-9.]+|[0-9]+:[0-9]+:[0-9]+|[0-9]+-[0-9]+", text):
                _tell(param, value, f'means {span(seconds)} from now; write a time like "today 16:00" or 2027-01-05')
            return seconds
        moment = self._zoned(next_moment_in(text, datetime.now().astimezone()), value, param, ctx)
        if not re.match(r"[0-9]{4}-", text):
            _tell(param, value, f"means {_shown(moment)}")
        return moment


def _seconds_if_a_duration(text: str) -> float | None:
    try:
        return None if re.match(r"[0-9]{4}-", text) else seconds_in(text)
    except Unreadable:
        return None


class PastTime(_Time):
    forms = _PAST_FORMS

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Millis:
        text = str(value).strip().lower()
        if ago := re.fullmatch(r"now(?:\s*-(.+))?|-(.+)|(.+)\sago", text):
            return now() - from_seconds(super().convert(ago[1] or ago[2] or ago[3] or "0", param, ctx))
        return from_datetime(self._zoned(moment_in(text, datetime.now().astimezone().date()), value, param, ctx))
