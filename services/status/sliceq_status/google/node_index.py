"""Finds a node's resource without scanning the table."""

from collections.abc import Iterator

from sortedcontainers import SortedList

from sliceq.model.lifecycle import ALLOCATED, Reason, State
from sliceq.model.names import ANY
from sliceq.model.records import Key, Record
from sliceq.model.resource import Resource
from sliceq_status.google.requests import Path
from sliceq_status.store.catalog import Catalog

NodeKey = tuple[str, str, str]
"""Location, project and node id."""

_Entry = tuple[str, str, str, str, int]
"""A `NodeKey`, the resource's name, and the node's place in it."""


def _went_with_a_sibling(resource: Resource) -> bool:
    """Callers tear down by deleting each node, and the first deletion takes them all."""
    released = resource.state is State.SUSPENDED and resource.reason is Reason.RELEASED
    return released and resource.attempt > 0 and len(resource.spec.nodes) > 1


class NodeIndex:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._present: SortedList[_Entry] = SortedList()
        self._released: SortedList[_Entry] = SortedList()
        catalog.listeners.append(self._on_change)

    def find(self, path: Path) -> tuple[Resource, int] | None:
        return self._find_in(self._present, path)

    def find_released(self, path: Path) -> tuple[Resource, int] | None:
        return self._find_in(self._released, path)

    def listing(self, path: Path, after: NodeKey | None) -> Iterator[tuple[NodeKey, Resource, int]]:
        first = ("" if path.location == ANY else path.location, "", "")
        for location, project, id_, name, index in self._present.irange((*max(first, after or first), "", 0)):
            if path.location not in (ANY, location):
                return
            if path.project in (ANY, project) and (location, project, id_) != after:
                yield (location, project, id_), self._resource(name), index

    def _find_in(self, entries: "SortedList[_Entry]", path: Path) -> tuple[Resource, int] | None:
        key = (path.location, path.project, path.id)
        entry = next(entries.irange((*key, "", 0)), None)
        return (self._resource(entry[3]), entry[4]) if entry and entry[:3] == key else None

    def _resource(self, name: str) -> Resource:
        resource = self._catalog.resource(name)
        assert resource is not None
        return resource

    def _on_change(self, key: Key, old: Record | None, new: Record | None) -> None:
        for record, change in ((old, SortedList.remove), (new, SortedList.add)):
            if isinstance(record, Resource) and (record.state in ALLOCATED or _went_with_a_sibling(record)):
                entries = self._present if record.state in ALLOCATED else self._released
                for index, node in enumerate(record.spec.nodes):
                    change(entries, (key.location, record.project, node.id, record.name, index))
