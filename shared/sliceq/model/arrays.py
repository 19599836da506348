"""An array: one job, stored once, for many requests.

Neighbouring tasks that are alike share the record of the first of them. A task gets its own when it comes to differ.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Iterator, Sequence

from msgspec import Raw
from msgspec.structs import replace
from sortedcontainers import SortedDict

from sliceq.model.jobs import ArrayTask, Dependency, Rest, Seal
from sliceq.model.resource import Resource
from sliceq.model.times import Millis
from sliceq.model.value import Value

_INDEX = re.compile("0|[1-9][0-9]{0,8}")


class Array(Value, frozen=True):
    """It lasts as long as any of its tasks."""

    name: str
    uid: str
    first_seq: int
    arrival: Millis
    queued_resource: Raw
    tasks: int
    """How many it was made with."""
    parallel: int | None = None
    owner: str | None = None
    seal: Seal | None = None
    awaits: tuple[Dependency, ...] = ()
    was_active: bool = False
    """Whether any task ever was."""
    has_failure: bool = False
    """Whether any task has ended without success. Like `was_active`, it outlasts that task's record."""
    has_lost_a_failure: bool = False
    """The record of such a task is gone, so no rerun can make up for it."""
    is_doomed: bool = False
    """A dependency of its own can never be met."""
    faulty_hosts: tuple[str, ...] = ()
    """The hosts that its tasks have drained, since one last started."""

    @property
    def number(self) -> int:
        """Its job id."""
        return self.first_seq


def task_name(array: str, index: int) -> str:
    return f"{array}-{index}"


def split_task_name(name: str) -> tuple[str, int] | None:
    array, dash, index = name.rpartition("-")
    return (array, int(index)) if dash and _INDEX.fullmatch(index) else None


def rest_of(indexes: range) -> Rest | None:
    return Rest(len(indexes) - 1, indexes.step) if len(indexes) > 1 else None


def indexes_of(record: Resource) -> range:
    assert record.spec.task is not None
    first, step = record.spec.task.index, record.rest.step if record.rest else 1
    return range(first, first + record.count * step, step)


def part_of(record: Resource, start: int, stop: int | None = None) -> Resource:
    """The record that these of its tasks would have, counted from 0."""
    if record.rest is None:
        return record
    indexes, spec = indexes_of(record)[start:stop], record.spec
    if not start:
        return replace(record, rest=rest_of(indexes))
    assert spec.task is not None
    nodes = tuple(replace(node, id=task_name(node.id.rpartition("-")[0], indexes[0])) for node in spec.nodes)
    return replace(
        record,
        name=task_name(spec.task.array, indexes[0]),
        uid=f"{record.uid.rpartition('/')[0]}/{record.first_seq + start}",
        first_seq=record.first_seq + start,
        kept_number=record.kept_number and record.kept_number + start,
        spec=replace(spec, nodes=nodes, task=ArrayTask(spec.task.array, indexes[0])),
        rest=rest_of(indexes),
    )


def requests_in(record: Resource, start: int = 0) -> Iterator[Resource]:
    """One for each that it stands for."""
    return (part_of(record, offset, offset + 1) for offset in range(start, record.count))


def awaited_by(resource: Resource, array: Array | None) -> tuple[Dependency, ...]:
    """All that it still waits for, each by its own name."""
    if resource.spec.task is None:
        return resource.awaits
    index = resource.spec.task.index
    own = (Dependency(task_name(it.name, index), it.on) if it.each else it for it in resource.awaits)
    return (*(array.awaits if array else ()), *own)


def index_among(names: Collection[str], stem: str, ranges: Sequence[range]) -> int | None:
    """An index of these ranges for which STEM-INDEX is one of the names. It goes through whichever are fewer."""
    if sum(map(len, ranges)) <= len(names):
        return next((index for each in ranges for index in each if task_name(stem, index) in names), None)
    for found in map(split_task_name, (name for name in names if name.startswith(stem))):
        if found and found[0] == stem and found[1] in ranges[bisect_right(ranges, found[1], key=_first) - 1]:
            return found[1]
    return None


def _first(indexes: range) -> int:
    return indexes[0]


def between(indexes: range, first: int, last: int) -> range:
    return indexes[bisect_left(indexes, first) : bisect_right(indexes, last)]


class TaskRecords:
    """The names of an array's records, by their first indexes. `get` gives a name's record."""

    def __init__(self, get: Callable[[str], Resource | None]) -> None:
        self._get = get
        self.names: SortedDict[int, str] = SortedDict()

    def from_(self, index: int = 0, last: int | None = None) -> Iterator[Resource]:
        """In order, from the one that stands for that index, or else the next."""
        start = next(self.names.irange(maximum=index, reverse=True), index)
        records = filter(None, (self._get(self.names[first]) for first in self.names.irange(start, last)))
        return (each for each in records if indexes_of(each)[-1] >= index)

    def find(self, index: int) -> tuple[Resource, int] | None:
        """The record that stands for that task, and which of its tasks that is."""
        record = next(self.from_(index, index), None)
        return (record, indexes_of(record).index(index)) if record and index in indexes_of(record) else None

    def task(self, index: int) -> Resource | None:
        found = self.find(index)
        return part_of(found[0], found[1], found[1] + 1) if found else None
