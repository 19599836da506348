"""The output of `sacct --parsable2`."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from itertools import combinations_with_replacement

from sliceq.model.errors import SliceqError
from sliceq.model.slurm import slurm_seconds
from sliceq.parsing.typed_times import NO_LIMIT
from sliceq_slurm.history.recorded import NEVER_STARTED, Garbled, Recorded, Size, Unusable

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
_CORES = ("alloccpus", "ncpus")
_NODES = ("allocnodes", "nnodes")
_READ = {
    *(name.lower() for names in _NEEDED for name in names),
    *(*_CORES, *_NODES, "user", "account", "partition", "state", "eligible", "timelimit", "timelimitraw", "nodelist"),
    *("reqcpus", "reqmem", "qos"),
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
_COUNT = re.compile(r"([0-9]{1,9}(?:\.[0-9]+)?)([KM]?)")
_MEMORY = re.compile(r"([0-9]{1,15}(?:\.[0-9]{1,9})?)([KMGTP]?)([cn?]?)", re.IGNORECASE)
# Slurm 17 could print the number that it makes of the name `gpu`.
_GRES = re.compile(r"(?:per_(node|job):)?(?:gres[:/])?(?:gpu|7696487)(?::(?![0-9]+$)([^:]+))?(?::([0-9]{1,9}))?")

Cells = dict[str, str]


def _columns(line: str) -> list[str]:
    return [cell.strip().lower() for cell in line.split("|")]


def find_header(head: dict[int, str]) -> int | None:
    """The number of the header, among the first lines, or None if this is no output of sacct."""
    for number, line in head.items():
        if "|" in line and {"jobid", "jobidraw"}.intersection(_columns(line)):
            return number
    if re.search(r"\A[0-9_]+\||\b(?i:jobid(raw)?)\b", "".join(head.values())):
        raise SliceqError(f"sacct's output needs its header, and bars between its cells; use: {COMMAND}")
    return None


class SacctReader:
    def __init__(self, header: str) -> None:
        self._columns = _columns(header)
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
        cells = text.rstrip("\n").split("|")
        if not text.strip() or (cells[0].strip().lower() == self._columns[0] and _columns(text) == self._columns):
            return None
        surplus = len(cells) - len(self._columns)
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
        size=_size(cells),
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


def _count(text: str, what: str) -> int:
    """Without --noconvert, sacct writes 2048 as 2K."""
    if not (match := _COUNT.fullmatch(text)):
        raise Garbled(f"the number of {what} is not a number")
    return round(float(match[1]) * {"": 1, "K": 2**10, "M": 2**20}[match[2]])


@lru_cache(maxsize=4096)
def _tres(text: str) -> dict[str, str]:
    pairs = [item.partition("=") for item in text.split(",") if item]
    if not all(amount for _, _, amount in pairs):
        raise Garbled("TRES is not a list such as cpu=8,gres/gpu=2")
    return {name.strip().lower(): amount.strip() for name, _, amount in pairs}


def _first_filled(cells: Cells, columns: Sequence[str]) -> str | None:
    return next((cells[column] for column in columns if cells.get(column)), None)


def _size(cells: Cells) -> Size:
    given = _tres(cells.get("alloctres", ""))
    tres = given or _tres(cells.get("reqtres", ""))
    nodes = _count(tres.get("node") or _first_filled(cells, _NODES) or "0", "nodes") or None
    cores = _count(
        given.get("cpu") or _first_filled(cells, _CORES) or tres.get("cpu") or cells.get("reqcpus") or "0", "cores"
    )
    memory, is_per_host = _memory(cells, given, cores)
    size = Size(cores, nodes, has_gpus=False, cores=cores, memory_mib=memory, memory_is_per_host=is_per_host)
    gpus, typed = _devices(tres, "gres/gpu", "GPUs")
    if not gpus:
        typed = _gres(cells, nodes)
        gpus = sum(typed.values())
    shards, typed = (0, typed) if gpus else _devices(tres, "gres/shard", "shards")
    if gpus or shards:
        gpu = next(iter(typed)) if len(typed) == 1 else ""
        return size._replace(chips=gpus or shards, has_gpus=True, gpu=gpu, in_shards=not gpus)
    if any(name.startswith("gres/mps") for name in tres):
        raise Unusable("the job had a part of a GPU through MPS, whose size the row does not give")
    if not cores:
        raise Unusable("the job has no GPUs, and its cores are not known; add AllocCPUS to --format")
    return size


def _devices(tres: dict[str, str], name: str, what: str) -> tuple[int, dict[str, int]]:
    """How many in all, and of each type."""
    typed = {key.partition(":")[2]: _count(n, what) for key, n in tres.items() if key.startswith(f"{name}:")}
    return _count(tres.get(name, "0"), what) or sum(typed.values()), typed


def _memory(cells: Cells, given: dict[str, str], cores: int) -> tuple[float, bool]:
    """In MiB, and whether that is for each host. An older ReqMem ends in `c` for a core or `n` for a node."""
    text = given.get("mem") or cells.get("reqmem") or _tres(cells.get("reqtres", "")).get("mem") or "0"
    if not (match := _MEMORY.fullmatch(text)):
        raise Garbled("its memory is not a size such as 64G, 4000Mc or 16Gn")
    mib, per = float(match[1]) * 1024.0 ** ("KMGTP".index(match[2].upper() or "M") - 1), match[3].lower()
    return mib * cores if per == "c" else mib, per == "n"


def _gres(cells: Cells, nodes: int | None) -> dict[str, int]:
    """The columns that Slurm had until 20.02. AllocGRES counts the whole job."""
    gpus: dict[str, int] = {}
    for item in (cells.get("allocgres") or cells.get("reqgres", "")).lower().split(","):
        if match := _GRES.fullmatch(item):
            per, kind, count = match.groups("")
            total_is_known = per == "job" or nodes == 1 or (per == "node" and nodes is not None)
            if not total_is_known and not cells.get("allocgres"):
                raise Unusable("ReqGRES may count one node or all; add NNodes and AllocGRES to --format")
            times = nodes if per == "node" and nodes else 1
            gpus[kind] = gpus.get(kind, 0) + int(count or 1) * times
    return gpus
