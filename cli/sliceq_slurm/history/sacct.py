"""The output of `sacct --parsable2`."""

import csv
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import combinations_with_replacement
from typing import NamedTuple

from sliceq.model.errors import SliceqError
from sliceq.model.slurm import slurm_seconds
from sliceq.parsing.typed_times import NO_LIMIT
from sliceq_slurm.history.recorded import NEVER_STARTED, Garbled, Recorded, Unusable
from sliceq_slurm.history.tres import SIZE_COLUMNS, Cells, size_in

COMMAND = (
    "TZ=UTC sacct --allusers --duplicates --parsable2 --starttime DATE --format "
    "JobID,User,Account,Partition,QOS,State,Submit,Eligible,Start,End,Elapsed,Timelimit,NodeList,AllocTRES"
)

_NEEDED = (
    ("JobID", "JobIDRaw"),
    ("Submit",),
    ("Start",),
    ("End", "Elapsed", "ElapsedRaw"),
    ("AllocTRES", "ReqTRES", "AllocGRES", "ReqGRES"),
)
_READ = {
    *(name.lower() for names in _NEEDED for name in names),
    *(
        *SIZE_COLUMNS,
        "qos",
        "user",
        "account",
        "partition",
        "state",
        "eligible",
        "timelimit",
        "timelimitraw",
        "nodelist",
    ),
}
# sacct prints these as users wrote them, bars and all.
_FREE_TEXT = {
    *("jobname", "comment", "admincomment", "systemcomment", "constraints", "extra", "submitline", "workdir"),
    *("container", "licenses", "wckey", "stdin", "stdout", "stderr"),
}
_MOST_COLUMNS = 256
_MOST_READINGS = 500
_HIDDEN_BY_BARS = "bars in its text hide which cell is which; leave names and comments out of --format"
_NO_TIME = ("", "unknown", "none")
_UNENDED = ("RUNNING", "SUSPENDED")
_JOB_ID = re.compile(r"[0-9]{1,20}(_[0-9]{1,20}|_\[.*|\+[0-9]{1,9})?(\..+)?")
_DATE_AND_TIME = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9]{2}:[0-9]{2}")


class _Dialect(NamedTuple):
    separator: str
    has_quotes: bool
    """sacct writes none, but a spreadsheet that saves its output may."""

    def cells(self, line: str) -> list[str]:
        if not self.has_quotes:
            return line.rstrip("\n").split(self.separator)
        try:
            return next(csv.reader([line], delimiter=self.separator), [])
        except csv.Error:
            raise Garbled("the row cannot be split into cells") from None

    def columns(self, line: str) -> list[str]:
        return [cell.strip().lower() for cell in self.cells(line)]


def _dialect_of(header: str) -> _Dialect:
    separator = next((each for each in "|\t;," if each in header), "|")
    return _Dialect(separator, has_quotes=separator != "|" or '"' in header)


def _is_header(line: str) -> bool:
    """Without bars it could be the header of any table of jobs, so it must have more of sacct's columns."""
    columns = set(_dialect_of(line).columns(line))
    return len(columns) > 1 and bool({"jobid", "jobidraw"} & columns) and ("|" in line or "start" in columns)


def find_header(head: dict[int, str]) -> int | None:
    """The number of the header, among the first lines, or None if this is no output of sacct."""
    for number, line in head.items():
        if _is_header(line):
            return number
    if re.search(r"\A[0-9_]+\||\b(?i:jobid(raw)?)\b", "".join(head.values())):
        raise SliceqError(f"sacct's output needs its header, and bars between its cells; use: {COMMAND}")
    return None


class SacctReader:
    def __init__(self, header: str) -> None:
        self._dialect = _dialect_of(header)
        self._columns = self._dialect.columns(header)
        if len(self._columns) > _MOST_COLUMNS:
            raise SliceqError(f"the header is past the limit of {_MOST_COLUMNS} columns; use: {COMMAND}")
        missing = [" or ".join(names) for names in _NEEDED if not any(name.lower() in self._columns for name in names)]
        if missing:
            raise SliceqError(f"the header lacks {'; '.join(missing)}; use: {COMMAND}")
        # Columns that are read, in runs that no free text comes between: a name's bars shift a whole run.
        self._runs: list[list[tuple[str, int]]] = [[]]
        for index, column in enumerate(self._columns):
            if column in _READ:
                self._runs[-1].append((column, index))
            elif column in _FREE_TEXT and (self._runs[-1] or len(self._runs) == 1):
                self._runs.append([])

    def read_row(self, text: str) -> Recorded | None:
        """None for an empty line, or the header again."""
        if not text.strip():
            return None
        cells = self._dialect.cells(text)
        if cells[0].strip().lower() == self._columns[0] and self._dialect.columns(text) == self._columns:
            return None
        surplus = len(cells) - len(self._columns)
        if surplus > 0 and self._dialect.separator == ",":
            raise Garbled("commas within its cells hide which cell is which; leave out --delimiter")
        if surplus < 0 or (surplus and len(self._runs) == 1):
            raise Garbled("the row does not have as many cells as the header")
        if surplus == 0 or len(self._runs) == 2:
            return _job(self._cells(cells, [0] + [surplus] * (len(self._runs) - 1)))
        return self._only_reading(cells, surplus)

    def _cells(self, cells: list[str], shifts: Sequence[int]) -> Cells:
        shifted = zip(self._runs, shifts, strict=True)
        return {column: cells[index + shift].strip() for run, shift in shifted for column, index in run}

    def _only_reading(self, cells: list[str], surplus: int) -> Recorded:
        """Tries each way to share the surplus bars among the columns of free text."""
        gaps = len(self._runs) - 2
        if math.comb(surplus + gaps, gaps) >= _MOST_READINGS:
            raise Garbled(_HIDDEN_BY_BARS)
        readings: set[Recorded | str] = set()
        for shifts in combinations_with_replacement(range(surplus + 1), gaps):
            try:
                with suppress(Garbled):
                    readings.add(_job(self._cells(cells, (0, *shifts, surplus))))
            except Unusable as cause:
                readings.add(str(cause))
        if len(readings) != 1:
            raise Garbled(_HIDDEN_BY_BARS)
        if isinstance(reading := readings.pop(), str):
            raise Unusable(reading)
        return reading


def _job(cells: Cells) -> Recorded:
    id_ = _JOB_ID.fullmatch(cells.get("jobid") or cells.get("jobidraw", ""))
    if id_ is None:
        raise Garbled("JobID is not a job's number")
    if id_[2]:
        raise Unusable("a job step, which its job includes")
    submit, eligible, start, end = (_moment(cells, column) for column in ("Submit", "Eligible", "Start", "End"))
    state, elapsed = cells.get("state", "").upper(), _length(cells, "Elapsed", 1)
    if submit is None:
        raise Garbled("Submit is not known")
    if start is None or "[" in id_[0] or state == "PENDING":
        raise Unusable(NEVER_STARTED)
    if state in _UNENDED or (end is None and ("end" in cells or elapsed is None)):
        raise Unusable("the job had not ended")
    duration = (end or 0) - start if elapsed is None else elapsed
    # A job that is cancelled while it waits can have that moment as its start.
    if duration == 0 and (state.startswith("CANCELLED") or cells.get("nodelist") == "None assigned"):
        raise Unusable(NEVER_STARTED)
    arrival = max(submit, eligible or submit)
    if start < arrival or duration < 0:
        raise Unusable("its times are out of order, as across a change of clocks; run sacct with TZ=UTC")
    return Recorded(
        id=id_[0],
        arrival=arrival,
        wait=start - arrival,
        duration=duration,
        limit=_length(cells, "Timelimit", 60) or None,
        project=cells.get("account", ""),
        owner=cells.get("user", ""),
        size=size_in(cells),
        partitions=tuple(dict.fromkeys(filter(None, map(str.strip, cells.get("partition", "").split(","))))),
        qos=cells.get("qos", ""),
        host=re.sub(r"\[([0-9]++)[^][]*\]", r"\1", cells.get("nodelist", "")).partition(",")[0],
    )


def _moment(cells: Cells, column: str) -> float | None:
    text = cells.get(column.lower(), "")
    if text.lower() in _NO_TIME:
        return None
    if re.fullmatch(r"[0-9]{9,10}", text):
        return int(text)
    with suppress(ValueError):
        if _DATE_AND_TIME.match(text):
            moment = datetime.fromisoformat(text)
            return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    raise Garbled(f"{column} is not a time such as 2027-01-05T09:30:00; unset SLURM_TIME_FORMAT")


def _length(cells: Cells, column: str, raw_unit: int) -> int | None:
    raw = cells.get(f"{column.lower()}raw", "")
    text = cells.get(column.lower()) or raw
    if text.lower() in ("", "partition_limit", *NO_LIMIT):
        return None
    if re.fullmatch(r"[0-9]{1,12}", raw):
        return int(raw) * raw_unit
    if ":" not in text or (seconds := slurm_seconds(text)) is None:
        raise Garbled(f"{column} is not a length of time such as 1-02:30:00")
    return seconds
