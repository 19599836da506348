"""How many members carry each tag, on each host, rack and block."""

from collections.abc import Iterable

from sliceq.core.index.layout import HostSet, Layout
from sliceq.core.index.shape import namespaces_of
from sliceq.model.constraint import Scope, Target
from sliceq.model.resource import Resource

_COUNTS_KEPT = 256


class TagCount:
    """One target's counts in one scope, as the set of hosts that sees each count."""

    def __init__(self, layout: Layout, scope: Scope) -> None:
        self.total = 0
        self.by_count: dict[int, HostSet] = {0: layout.everything}
        self._layout = layout
        self._scope = scope
        self._groups = {Scope.RACK: layout.rack_of, Scope.BLOCK: layout.block_of}.get(scope, range(len(layout.names)))
        self._counts: dict[int, int] = {}

    def change(self, host: int, by: int) -> None:
        group, hosts = self._groups[host], self._layout.around(host, self._scope)
        old = self._counts.get(group, 0)
        self._counts[group] = old + by
        self.total += by
        self.by_count[old + by] = self.by_count.get(old + by, 0) | hosts
        if rest := self.by_count.pop(old) ^ hosts:
            self.by_count[old] = rest

    def between(self, least: int, most: int | None) -> HostSet:
        hosts = 0
        for count, seeing in self.by_count.items():
            if least <= count and (most is None or count <= most):
                hosts |= seeing
        return hosts


class TagCounts:
    """Of the requests that have chips. A count is made when a constraint first asks for it."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._tagged: dict[str, dict[str, Resource]] = {}
        self._counts_of: dict[tuple[Target, Scope, str], TagCount] = {}

    def change(self, resource: Resource, by: int) -> None:
        if not resource.spec.tags:
            return
        for tag in resource.spec.tags:
            if by > 0:
                self._tagged.setdefault(tag, {})[resource.name] = resource
            elif self._tagged[tag].pop(resource.name) and not self._tagged[tag]:
                del self._tagged[tag]
        for (target, _, project), count in self._counts_of.items():
            if target.tag in resource.spec.tags:
                self._add(count, target, project, [resource], by)

    def of(self, target: Target, scope: Scope, asking_project: str) -> TagCount:
        project = _project_of(target, asking_project)
        key = target, scope, project
        if key not in self._counts_of:
            if len(self._counts_of) == _COUNTS_KEPT:
                del self._counts_of[next(iter(self._counts_of))]
            self._counts_of[key] = TagCount(self._layout, scope)
            self._add(self._counts_of[key], target, project, self._tagged.get(target.tag, {}).values(), 1)
        return self._counts_of[key]

    def _add(self, count: TagCount, target: Target, project: str, resources: Iterable[Resource], by: int) -> None:
        for resource in resources:
            if _counts_as(resource, target, project):
                for part in resource.placement:
                    count.change(self._layout.numbers[part.host], by)

    def carriers(self, target: Target, asking_project: str) -> list[Resource]:
        project = _project_of(target, asking_project)
        return [each for each in self._tagged.get(target.tag, {}).values() if _counts_as(each, target, project)]


def _project_of(target: Target, asking_project: str) -> str:
    """`app-id/` names a request of the asking project."""
    return asking_project if target.namespace.startswith("app-id/") else ""


def _counts_as(resource: Resource, target: Target, project: str) -> bool:
    return project in ("", resource.project) and target.namespace in namespaces_of(resource)
