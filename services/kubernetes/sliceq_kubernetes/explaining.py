"""When to ask why a request waits: soon at first, then ever less often, since each answer costs status a search."""

from collections.abc import Iterable

from sliceq.hosts.cluster import MOST_EXPLAINED, Explanation

_FIRST_SECONDS = 1
_LONGEST_SECONDS = 600
_BETWEEN_ASKS_SECONDS = 1


class Explaining:
    def __init__(self) -> None:
        self.explanations: dict[str, Explanation] = {}
        self._waiting: dict[str, tuple[str, float, float]] = {}
        """By workload: its request, since when that has waited, and when to ask next."""
        self._asked_at = float("-inf")

    def note(self, key: str, request: str | None, now: float) -> None:
        """`request` is the workload's, while that waits."""
        if key in self._waiting and self._waiting[key][0] != request:
            self.explanations.pop(self._waiting.pop(key)[0], None)
        if request:
            self._waiting.setdefault(key, (request, now, now + _FIRST_SECONDS))

    def due(self, now: float) -> dict[str, str]:
        """Requests, by workload. One that has no explanation yet goes first."""
        if now < self._asked_at + _BETWEEN_ASKS_SECONDS:
            return {}
        due = [(key, name) for key, (name, _, next_time) in self._waiting.items() if next_time <= now]
        return dict(sorted(due, key=lambda each: each[1] in self.explanations)[:MOST_EXPLAINED])

    def take(self, asked: Iterable[str], explanations: dict[str, Explanation], now: float) -> list[str]:
        """Gives the workloads that it concerns."""
        keys = [key for key, (name, _, _) in self._waiting.items() if name in asked] if asked else []
        for key in keys:
            name, since, _ = self._waiting[key]
            self._waiting[key], self._asked_at = (name, since, now + min(now - since, _LONGEST_SECONDS)), now
            if name in explanations:
                self.explanations[name] = explanations[name]
        return keys
