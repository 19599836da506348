"""How many members carry each tag, on each host, rack and block."""

from collections.abc import Iterable

from sliceq.core.index.layout import HostSet, Layout
from sliceq.core.index.shape import namespaces_of
from sliceq.model.constraint import Scope, Target
from sliceq.model.resource import Resource

_TALLIES_KEPT = 256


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
    """Counts the requests that hold chips. A tally is made when a constraint first asks for it."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._tagged: dict[str, dict[str, Resource]] = {}
        self._tallies: dict[tuple[Target, Scope, str], TagCount] = {}

    def change(self, resource: Resource, by: int) -> None:
        if not resource.spec.tags:
            return
        for tag in resource.spec.tags:
            if by > 0:
                self._tagged.setdefault(tag, {})[resource.name] = resource
            elif self._tagged[tag].pop(resource.name) and not self._tagged[tag]:
                del self._tagged[tag]
        for (target, _, project), tally in self._tallies.items():
            if target.tag in resource.spec.tags:
                self._count(tally, target, project, [resource], by)

    def tally(self, target: Target, scope: Scope, asking_project: str) -> TagCount:
        """`app-id/` names a request of the asking project."""
        project = asking_project if target.namespace.startswith("app-id/") else ""
        key = target, scope, project
        if key not in self._tallies:
            if len(self._tallies) == _TALLIES_KEPT:
                del self._tallies[next(iter(self._tallies))]
            self._tallies[key] = TagCount(self._layout, scope)
            self._count(self._tallies[key], target, project, self._tagged.get(target.tag, {}).values(), 1)
        return self._tallies[key]

    def _count(self, tally: TagCount, target: Target, project: str, resources: Iterable[Resource], by: int) -> None:
        for resource in resources:
            if project in ("", resource.project) and target.namespace in namespaces_of(resource):
                for member in resource.placement:
                    tally.change(self._layout.numbers[member.host], by)
