"""An array's tasks, counted as their records change."""

from sortedcontainers import SortedList

from sliceq.model.lifecycle import OVER
from sliceq.model.resource import Resource


class Tasks:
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
        for task, by in ((old, -1), (new, 1)):
            if task and task.state not in OVER:
                self.unfinished += by
                self.unstarted += by * (not task.was_active)
                if task.blocked:
                    (self.blocked.add if by > 0 else self.blocked.remove)((index, name))
