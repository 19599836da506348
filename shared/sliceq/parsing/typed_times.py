"""Durations and local times as people type them, in sliceq's, Slurm's and ISO 8601's spellings."""

import re
from datetime import UTC, date, datetime, time, timedelta

from sliceq.model import limits
from sliceq.model.errors import SliceqError, quoted

NO_LIMIT = ("unlimited", "infinite")

_SLURM_DAYS = re.compile(r"([0-9]+)-([0-9]{1,2})(?::([0-9]{1,2}))?(?::([0-9]{1,2}))?")
_ISO_DURATION = re.compile(r"p(?=.*[0-9])([0-9]+[wd])?(?:t((?:[0-9.]+[hms]){1,3}))?")
_CLOCK = re.compile(r"([0-9]{1,2})(:[0-9]{2}(?::[0-9]{2})?)?(am|pm)")
_NAMED_TIMES = {"midnight": "00:00", "elevenses": "11:00", "noon": "12:00", "fika": "15:00", "teatime": "16:00"}
_NAMED_DAYS = {"yesterday": -1, "today": 0, "tomorrow": 1}
_LONGEST_TEXT = 100


class Unreadable(SliceqError):
    """The text is no duration, or could be two."""


def seconds_in(text: str) -> float:
    """A bare number is seconds."""
    import pytimeparse2  # it compiles its patterns as it loads, and most commands are given no duration

    plain = text.strip().lower()
    if re.fullmatch(r"[0-9]*:[0-9]+", plain):
        raise Unreadable(f"{quoted(text)} could be hours or minutes; write it like 1h30m or 01:30:00")
    if match := _SLURM_DAYS.fullmatch(plain):
        plain = "{}d{}h{}m{}s".format(*match.groups("0"))
    elif match := _ISO_DURATION.fullmatch(plain):
        plain = "".join(match.groups(""))
    seconds = pytimeparse2.parse(plain) if len(plain) <= _LONGEST_TEXT else None
    if seconds is None or not 0 <= seconds <= limits.DURATION_SECONDS:
        raise Unreadable(f"{quoted(text)} is not a duration such as 90s, 10m, 6h, 2d or 1-12:00:00")
    return float(seconds)


def moment_in(text: str, today: date) -> datetime | None:
    """A date, a time of day, or both. It has a zone only if the text has one. None if it is no such thing."""
    words = re.sub(r"\s(?=[ap]m\b)", "", text.lower()).split()
    days = [today + timedelta(days=_NAMED_DAYS[word]) for word in words if word in _NAMED_DAYS]
    rest = " ".join(_as_iso(word) for word in words if word not in _NAMED_DAYS).upper()
    rest = re.sub(r" ?(UTC|GMT)$", "Z", rest)
    try:
        if len(days) == 1 or (not days and re.match(r"[0-9]{2}:", rest)):
            return datetime.combine(days[0] if days else today, time.fromisoformat(rest or "00:00"))
        return None if days else datetime.fromisoformat(rest)
    except ValueError:
        return None


def _as_iso(word: str) -> str:
    if (clock := _CLOCK.fullmatch(word)) and 1 <= int(clock[1]) <= 12:
        return f"{int(clock[1]) % 12 + 12 * (clock[3] == 'pm'):02}{clock[2] or ':00'}"
    return f"0{word}" if re.match(r"[0-9]:[0-9]{2}", word) else _NAMED_TIMES.get(word, word)


def next_moment_in(text: str, now: datetime) -> datetime | None:
    """The same, but as in Slurm a time of day that has passed is tomorrow's. `now` is local."""
    first, second = (moment_in(text, now.date() + timedelta(days=days)) for days in (0, 1))
    names_its_day = any(word in _NAMED_DAYS for word in text.lower().split())
    return (
        first
        if first is None or names_its_day or first == second or local_instant(first, is_later=True) > now
        else second
    )


def _readings(moment: datetime) -> tuple[float, float]:
    """By the offset before a change of the clocks, and by the one after it. Mostly they are the same."""
    return moment.replace(fold=0).timestamp(), moment.replace(fold=1).timestamp()


def local_instant(moment: datetime, is_later: bool) -> datetime:
    """The instant that a time means, in the local zone. One with no zone of its own is local.

    If the clocks skip it, it lies as far past their jump: 02:30 is 03:30, as C's `mktime` and so Slurm read it.
    If it comes twice, the caller chooses, so that nothing starts too soon or ends too late.
    """
    readings = _readings(moment)
    seconds = max(readings) if is_later or moment.fold else readings[0]
    return datetime.fromtimestamp(seconds, UTC).astimezone()


def clock_change_note(moment: datetime, is_later: bool) -> str | None:
    """What to tell the user of a time that is skipped or comes twice."""
    first, second = _readings(moment)
    if first == second:
        return None
    problem = "is skipped when the clocks go forward" if first > second else "comes twice when the clocks go back"
    return f"{problem}, and means {local_instant(moment, is_later):%Y-%m-%d %H:%M:%S %Z}"
