"""Another scheduler's history, as a workload with the waits that it gave."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from sliceq.model import limits
from sliceq.model.errors import SliceqError
from sliceq.model.fleet import Fleet
from sliceq.model.times import Millis, from_seconds
from sliceq.parsing.files import lines_in
from sliceq.simulation.job_table import REQUIRED
from sliceq.simulation.summary import Summary
from sliceq.simulation.workload import Arrival, renamed
from sliceq_slurm.history.recorded import REPEATED, Recorded, Unusable
from sliceq_slurm.history.requests import RecordedRequests
from sliceq_slurm.history.sacct import SacctReader, find_header
from sliceq_slurm.history.swf import SwfReader, is_swf

_HEAD_LINES = 50
_HEAD_WIDTH = 4096
_LINES_NAMED = 5


@dataclass
class Rows:
    """Those that one remark is about."""

    count: int = 0
    first_lines: list[int] = field(default_factory=list)


def _note(remarks: dict[str, Rows], remark: str, line: int) -> None:
    rows = remarks.setdefault(remark, Rows())
    rows.count += 1
    if len(rows.first_lines) < _LINES_NAMED:
        rows.first_lines.append(line)


class Recording:
    def __init__(self, requests: RecordedRequests) -> None:
        self.arrivals: list[Arrival] = []
        self.left_out: dict[str, Rows] = {}
        self.changed: dict[str, Rows] = {}
        self._requests = requests
        self._waits: dict[str, Millis] = {}
        self._runs: set[tuple[str, float, float | None]] = set()
        self._ids: set[str] = set()

    def add(self, job: Recorded, line: int) -> None:
        if not all(0 <= time <= limits.DURATION_SECONDS for time in (job.arrival, job.duration, job.wait or 0)):
            raise Unusable("a time is out of range")
        # Dumps of two periods both have the jobs that ran across the border.
        if (run := (job.id, job.arrival, job.wait)) in self._runs:
            raise Unusable(REPEATED)
        # A job that was queued again has a row for each run, and numbers are used again in time.
        id_ = f"{job.id}~{line}" if job.id in self._ids else job.id
        at = from_seconds(job.arrival)
        template = self._requests.template_for(job)
        create = renamed(template.create, id_[-limits.ID_LENGTH // 2 :], at)
        self._runs.add(run)
        self._ids.add(job.id)
        for remark in filter(None, (job.remark, *template.remarks)):
            _note(self.changed, remark, line)
        if job.wait is not None:
            self._waits[create.name] = from_seconds(job.wait)
        self.arrivals.append(Arrival(at, line, create, from_seconds(job.duration)))

    def add_recorded_waits(self, summary: Summary) -> None:
        for job in summary.jobs.values():
            job.recorded_wait = self._waits.get(job.name)


def _is_of_our_own_formats(line: str) -> bool:
    """A command, or the header of a CSV of jobs."""
    return line.lstrip().startswith("{") or set(REQUIRED) <= set(re.findall(r"\w+", line.lower()))


def _reader_of(data: bytes) -> tuple[Callable[[str], Recorded | None], int] | None:
    """What reads a row, and how many lines come before the rows."""
    lines = ((number, line[:_HEAD_WIDTH]) for number, line in enumerate(lines_in(data, "replace"), 1))
    head = dict(islice(((number, line) for number, line in lines if not line.startswith(";")), _HEAD_LINES))
    if any(map(_is_of_our_own_formats, head.values())):
        return None
    if is_swf([*head.values()]):
        return SwfReader().read_row, 0
    header = find_header(head)
    return None if header is None else (SacctReader(head[header]).read_row, header)


def read_recording(path: Path, data: bytes, fleets: dict[str, Fleet], pool: str | None = None) -> Recording | None:
    """None if it is neither sacct's output nor SWF. With `pool`, every job goes there."""
    try:
        reader = _reader_of(data)
    except SliceqError as error:
        raise SliceqError(f"{path}: {error}") from None
    if reader is None:
        return None
    read_row, skipped = reader
    recording = Recording(RecordedRequests(fleets, pool))
    # A job's name may be in any encoding, and is not read.
    for line, text in enumerate(islice(lines_in(data, "replace"), skipped, None), skipped + 1):
        try:
            if job := read_row(text):
                recording.add(job, line)
        except Unusable as cause:
            _note(recording.left_out, str(cause), line)
    if not recording.arrivals:
        causes = [f"line {rows.first_lines[0]}: {cause}" for cause, rows in recording.left_out.items()]
        raise SliceqError(f"{path}: no row can be used: {'; '.join(causes[:_LINES_NAMED]) or 'there is none'}")
    recording.arrivals.sort(key=lambda arrival: arrival.at)
    return recording
