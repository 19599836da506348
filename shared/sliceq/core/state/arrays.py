"""An array's tasks, counted as their records change."""

from sortedcontainers import SortedList

from sliceq.model.lifecycle import OVER
from sliceq.model.resource import Resource


class TaskCounts:
    def __init__(self) -> None:
        self.names: dict[str, int] = {}
        """Of those that have a record, with each one's index."""
        self.unfinished = 0
        self.unstarted = 0
        self.blocked: SortedList[tuple[int, str]] = SortedList()

    def in_order(self) -> list[str]:
        return sorted(self.names, key=self.names.__getitem__)

    def update(self, name: str, index: int, old: Resource | None, new: Resource | None) -> None:
        if new is None:
            del self.names[name]
        else:
            self.names[name] = index
        if old and old.state not in OVER:
            self._count(old, -1)
            if old.blocked:
                self.blocked.remove((index, name))
        if new and new.state not in OVER:
            self._count(new, 1)
            if new.blocked:
                self.blocked.add((index, name))

    def _count(self, task: Resource, by: int) -> None:
        self.unfinished += by
        if not task.was_active:
            self.unstarted += by
