"""The Standard Workload Format of the Parallel Workloads Archive, version 2.2."""

import math
import re
from collections.abc import Sequence

from sliceq_slurm.history.recorded import NEVER_STARTED, Garbled, Recorded, Size, Unusable

_FIELDS = 18
_NUMBER = r"\s++-?[0-9][0-9.e+]*+"
_JOB = re.compile(rf"\s*+[0-9]++(({_NUMBER}){{9,}}\s*+|({_NUMBER}){{{_FIELDS - 1}}}\s.*+\s*+)", re.IGNORECASE)
_NAMING = re.compile(r"\s*+;\s*+(queue|partition):\s*+([0-9]{1,9})\s++(\S++)", re.IGNORECASE)
_PARTIAL_RUNS = (2, 3, 4)
_CANCELLED = 5
_MOST = 1e18


def is_swf(head: Sequence[str]) -> bool:
    return any(map(_JOB.fullmatch, head))


class SwfReader:
    def __init__(self) -> None:
        self._names: dict[tuple[str, float], str] = {}
        """Of queues and partitions by number, from comments such as `; Queue: 1 batch`."""

    def read_row(self, text: str) -> Recorded | None:
        """None for a comment. In any field, -1 means that it is not known."""
        cells = text.partition(";")[0].split()
        if not cells:
            if naming := _NAMING.match(text):
                self._names[naming[1].lower(), int(naming[2])] = naming[3]
            return None
        if len(cells) < _FIELDS:
            raise Garbled(f"the row has {len(cells)} fields, and SWF has {_FIELDS}")
        fields = _numbers(cells)
        number, submit, wait, run, given, _, used_kib, asked, limit, asked_kib, status, user, group = fields[:13]
        if status in _PARTIAL_RUNS:
            raise Unusable("a part of a run, which the job's own row includes")
        if status == _CANCELLED and run <= 0:
            raise Unusable(NEVER_STARTED)
        if submit < 0 or run < 0:
            raise Unusable("the submit time or the run time is not known")
        if max(given, asked) <= 0:
            raise Unusable("the number of processors is not known")
        processors = math.ceil(given if given > 0 else asked)
        kib_each = asked_kib if asked_kib > 0 else max(0, used_kib)
        return Recorded(
            id=f"{number:.0f}",
            arrival=submit,
            wait=wait if wait >= 0 else None,
            duration=run,
            limit=limit if limit > 0 else None,
            project=f"group{group:.0f}" if group >= 0 else "",
            owner=f"user{user:.0f}" if user >= 0 else "",
            size=Size(processors, memory_mib=processors * kib_each / 1024),
            partitions=(*self._names_of("queue", cells[14]), *self._names_of("partition", cells[15])),
            remark=f"the row has {len(cells)} fields, and those after SWF's {_FIELDS} are skipped"
            if len(cells) > _FIELDS
            else "",
        )

    def _names_of(self, kind: str, cell: str) -> list[str]:
        if not re.fullmatch(r"[0-9]{1,9}", cell):
            return []
        return [name for name in (self._names.get((kind, int(cell))), f"{kind}{int(cell)}") if name]


def _numbers(cells: list[str]) -> list[float]:
    """Those of the fields up to the group's."""
    try:
        numbers = [float(cell) for cell in cells[:13]]
    except ValueError:
        raise Garbled("a field is not a number") from None
    if not all(abs(number) < _MOST for number in numbers):
        raise Garbled("a field is not a number, or is far too large")
    return numbers
