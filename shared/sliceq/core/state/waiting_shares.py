"""Which shares have requests that wait, so that the fold knows whose chips keep somebody else waiting."""

from collections import Counter

from sliceq.model.shares import pool_and_tier_of

Path = tuple[str, ...]
"""The ids of a request's `Usage` records in one pool and tier, from the root down."""


class WaitingShares:
    def __init__(self) -> None:
        self._requests = Counter[Path]()
        self._leaves_under = Counter[str]()
        """By usage id, and by pool and tier."""
        self._changed: set[str] = set()

    def change(self, path: Path, by: int) -> None:
        before = self._requests[path]
        self._requests[path] += by
        if before and self._requests[path]:
            return
        pool_and_tier = pool_and_tier_of(path[0])
        for id_ in (pool_and_tier, *path):
            self._leaves_under[id_] += by
            if not self._leaves_under[id_]:
                del self._leaves_under[id_]
        if not self._requests[path]:
            del self._requests[path]
        self._changed.add(pool_and_tier)

    def outside(self, id_: str) -> bool:
        """Whether anybody waits who is not within that share."""
        return self._leaves_under[pool_and_tier_of(id_)] > self._leaves_under[id_]

    @property
    def has_changed(self) -> bool:
        return bool(self._changed)

    def take_changed(self) -> list[str]:
        changed, self._changed = sorted(self._changed), set()
        return changed
