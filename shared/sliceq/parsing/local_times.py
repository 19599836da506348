"""Local times on the nights when the clocks change."""

from datetime import UTC, datetime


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
