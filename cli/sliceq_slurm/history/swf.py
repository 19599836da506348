"""The Standard Workload Format of the Parallel Workloads Archive, version 2.2."""

import math
import re
from collections.abc import Sequence

from sliceq_slurm.history.recorded import NEVER_STARTED, Garbled, Recorded, Unusable

_FIELDS = 18
_JOB = re.compile(r"\s*[0-9]+(\s+-?[0-9][0-9.e+]*){9,}\s*", re.IGNORECASE)
_PARTIAL_RUNS = (2, 3, 4)
_CANCELLED = 5


def is_swf(head: Sequence[str]) -> bool:
    return any(map(_JOB.fullmatch, head))


def read_swf_row(text: str) -> Recorded | None:
    """None for a comment. In any field, -1 means that it is not known."""
    cells = text.partition(";")[0].split()
    if not cells:
        return None
    if len(cells) != _FIELDS:
        raise Garbled(f"the row does not have {_FIELDS} fields")
    try:
        number, submit, wait, run, given, _, _, asked, limit, _, status, user, group = map(float, cells[:13])
    except ValueError:
        raise Garbled("a field is not a number") from None
    if not math.isfinite(number + submit + wait + run + given + asked + limit + user + group):
        raise Garbled("a field is not a number")
    if status in _PARTIAL_RUNS:
        raise Unusable("a part of a run, which the job's own row includes")
    if status == _CANCELLED and run <= 0:
        raise Unusable(NEVER_STARTED)
    if submit < 0 or run < 0:
        raise Unusable("the submit time or the run time is not known")
    if max(given, asked) <= 0:
        raise Unusable("the number of processors is not known")
    return Recorded(
        id=f"{number:.0f}",
        arrival=submit,
        wait=wait if wait >= 0 else None,
        duration=run,
        limit=limit if limit > 0 else None,
        project=f"group{group:.0f}" if group >= 0 else "",
        owner=f"user{user:.0f}" if user >= 0 else "",
        chips=math.ceil(given if given > 0 else asked),
    )
