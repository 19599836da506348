"""What sacct prints."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from sliceq_slurm.errors import Failure
from sliceq_slurm.reading.arguments import Options
from sliceq_slurm.showing.cells import FreeText, cell, duration, memory, moment
from sliceq_slurm.showing.jobs import Line
from sliceq_slurm.showing.states import reason_of

USUAL = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode"
BRIEF = "JobID,State,ExitCode"
LONG = "JobID,JobIDRaw,JobName,Partition,MaxRSS,NTasks,AllocCPUS,Elapsed,State,ExitCode,ReqMem,ReqTRES,AllocTRES"

_NOT_MEASURED = "MaxRSS MaxVMSize AveRSS AveVMSize AveCPU MinCPU TotalCPU UserCPU SystemCPU MaxDiskRead MaxDiskWrite"


def state_of(line: Line) -> str:
    return "RUNNING" if line.state == "COMPLETING" else line.state


def _tres(line: Line) -> str:
    return ",".join(sorted(line.tres.split(",")))


def _held(line: Line, what: object, otherwise: object) -> object:
    return what if line.job.started else otherwise


FIELDS: dict[str, tuple[int, Callable[[Line], object]]] = {
    "JobID": (-12, lambda it: it.id),
    "JobIDRaw": (-12, lambda it: it.number),
    "JobName": (10, lambda it: it.name),
    "Account": (10, lambda it: it.account),
    "AllocCPUS": (10, lambda it: _held(it, it.cores, 0)),
    "AllocNodes": (10, lambda it: _held(it, it.job.host_count, 0)),
    "AllocTRES": (10, lambda it: _held(it, _tres(it), "")),
    "Cluster": (10, lambda it: it.cluster),
    "Comment": (14, lambda it: FreeText(it.job.slurm.comment or "")),
    "CPUTime": (10, lambda it: duration(it.cores * it.elapsed, True)),
    "CPUTimeRAW": (10, lambda it: it.cores * it.elapsed),
    "DerivedExitCode": (15, lambda it: it.exit_code),
    "Elapsed": (10, lambda it: duration(it.elapsed, True)),
    "ElapsedRaw": (10, lambda it: it.elapsed),
    "Eligible": (19, lambda it: moment(it.job.valid_after or it.job.created, "Unknown")),
    "End": (19, lambda it: moment(it.job.ended, "Unknown")),
    "ExitCode": (8, lambda it: it.exit_code),
    "NCPUS": (10, lambda it: it.cores),
    "NNodes": (8, lambda it: it.job.host_count),
    "NodeList": (15, lambda it: it.nodes or "None assigned"),
    "NTasks": (8, lambda it: it.job.slurm.tasks or ""),
    "Partition": (10, lambda it: it.partition),
    "Priority": (10, lambda it: it.job.priority),
    "QOS": (10, lambda it: it.qos),
    "Reason": (22, lambda it: reason_of(it.job)),
    "ReqCPUS": (8, lambda it: it.cores),
    "ReqMem": (10, lambda it: memory(it.memory_mib)),
    "ReqNodes": (8, lambda it: it.job.host_count),
    "ReqTRES": (10, _tres),
    "Reservation": (20, lambda it: it.job.reservation or ""),
    "Start": (19, lambda it: moment(it.job.started, "None" if it.job.ended else "Unknown")),
    "State": (10, state_of),
    "Submit": (19, lambda it: moment(it.job.created, "Unknown")),
    "Timelimit": (10, lambda it: duration(it.limit, True) if it.limit else "UNLIMITED"),
    "TimelimitRaw": (10, lambda it: it.limit // 60 if it.limit else "UNLIMITED"),
    "User": (9, lambda it: FreeText(it.job.owner or "")),
    "WorkDir": (20, lambda it: FreeText(it.job.workdir or "")),
    **dict.fromkeys(_NOT_MEASURED.split(), (10, lambda _: "")),
}
"""Each with its width. A negative one aligns it to the left."""


class Column(NamedTuple):
    title: str
    width: int


def columns_in(text: str, widths: dict[str, int]) -> list[Column]:
    """From such as `jobid,state%-20`. The start of a name will do."""
    columns = []
    for word in filter(None, re.split(r"[,\s]+", text)):
        name, _, width = word.partition("%")
        titles = sorted((each for each in widths if each.lower().startswith(name.lower())), key=len)
        if not (name and titles and re.fullmatch("(-?[0-9]{1,4})?", width)):
            raise Failure(f'Invalid field requested: "{word}"')
        columns.append(Column(titles[0], int(width or 0) or widths[titles[0]]))
    return columns


def _fitted(text: str, width: int) -> str:
    text = text if len(text) <= abs(width) else f"{text[: abs(width) - 1]}+"
    return text.ljust(-width) if width < 0 else text.rjust(width)


def table(columns: Sequence[Column], rows: Sequence[Sequence[object]], options: Options) -> Iterator[str]:
    """As sacctmgr prints too."""
    has_header = "noheader" not in options
    if "parsable" in options or "parsable2" in options:
        delimiter, titles = options.get("delimiter", "|"), [column.title for column in columns]
        end = "" if "parsable2" in options else delimiter
        for row in [titles, *rows] if has_header else rows:
            yield delimiter.join(cell(value, filter(None, [delimiter])) for value in row) + end
        return
    titles, rule = [each.title[: abs(each.width)] for each in columns], ["-" * abs(each.width) for each in columns]
    for row in [titles, rule, *rows] if has_header else rows:
        yield "".join(f"{_fitted(cell(value), each.width)} " for value, each in zip(row, columns, strict=True))
