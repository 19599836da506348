"""The unfinished request that uses each of a project's node ids."""

from collections.abc import Iterable, Sequence

from sliceq.core.state.location_state import is_unfinished
from sliceq.model.arrays import between, index_among, indexes_of, split_task_name, task_name
from sliceq.model.resource import Resource


class NodeUsers:
    def __init__(self, resources: Iterable[Resource]) -> None:
        self._by_project: dict[str, dict[str, str]] = {}
        self._ranges: dict[tuple[str, str], dict[str, tuple[str, range]]] = {}
        """By project and the stem of their ids, and then by record: the array and the indexes of its further tasks."""
        for resource in resources:
            self.update(None, resource)

    def update(self, old: Resource | None, new: Resource | None) -> None:
        if old and new and old.rest is new.rest and is_unfinished(old) == is_unfinished(new):
            return
        if old and is_unfinished(old):
            self._remove(old)
        if new and is_unfinished(new):
            self._add(new)

    def _add(self, record: Resource) -> None:
        for node in record.spec.nodes:
            self._by_project.setdefault(record.project, {})[node.id] = record.name
            if record.rest and record.spec.task:
                ranges = self._ranges.setdefault((record.project, node.id.rpartition("-")[0]), {})
                ranges[record.name] = record.spec.task.array, indexes_of(record)[1:]

    def _remove(self, record: Resource) -> None:
        for node in record.spec.nodes:
            del self._by_project[record.project][node.id]
            if record.rest:
                del self._ranges[key := (record.project, node.id.rpartition("-")[0])][record.name]
                if not self._ranges[key]:
                    del self._ranges[key]
        if not self._by_project[record.project]:
            del self._by_project[record.project]

    def of(self, project: str, id_: str) -> str | None:
        if user := self._by_project.get(project, {}).get(id_):
            return user
        if (found := split_task_name(id_)) is None:
            return None
        ranges = self._ranges.get((project, found[0]), {}).values()
        return next((task_name(array, found[1]) for array, indexes in ranges if found[1] in indexes), None)

    def one_in_use(self, project: str, stem: str, wanted: Sequence[range]) -> str | None:
        """Among the ids STEM-INDEX."""
        index = index_among(self._by_project.get(project, {}), stem, wanted)
        for _, taken in self._ranges.get((project, stem), {}).values() if index is None else ():
            overlaps = (filter(each.__contains__, between(taken, each[0], each[-1])) for each in wanted)
            if (index := next((shared for each in overlaps for shared in each), None)) is not None:
                break
        return None if index is None else task_name(stem, index)
