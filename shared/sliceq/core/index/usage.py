"""The chips that count against each project: those that it has, has claimed, or has a hold for."""

from collections.abc import Iterable
from functools import lru_cache

from sliceq.model.fleet import Fleet
from sliceq.model.resource import Resource, Tier


def is_charged(resource: Resource | None) -> bool:
    return resource is not None and bool(resource.placement or resource.claim or resource.hold is not None)


class Usage:
    def __init__(self, pool: str, fleet: Fleet) -> None:
        self._pool = pool
        self._terms = lru_cache(4096)(fleet.project)
        self._totals: dict[tuple[str, Tier], int] = {}
        self._charges: dict[tuple[str, Tier], dict[int, int]] = {}

    def update(self, old: Resource | None, new: Resource | None) -> None:
        was, is_now = is_charged(old), is_charged(new)
        if new and is_now and not was:
            key = new.project, new.spec.tier
            self._charges.setdefault(key, {})[new.first_seq] = new.spec.chips
            self._totals[key] = self._totals.get(key, 0) + new.spec.chips
        elif old and was and not is_now:
            key = old.project, old.spec.tier
            self._totals[key] -= self._charges[key].pop(old.first_seq)
            if not self._totals[key]:
                del self._totals[key], self._charges[key]

    def used(self, project: str, tier: Tier) -> int:
        return self._totals.get((project, tier), 0)

    def charges(self, project: str, tier: Tier) -> Iterable[tuple[int, int]]:
        """The `seq` of each request's creation, and its chips."""
        return self._charges.get((project, tier), {}).items()

    def weight(self, project: str) -> float:
        terms = self._terms(project)
        return terms.weight if terms else 1

    def quota(self, project: str, tier: Tier) -> int | None:
        terms = self._terms(project)
        return terms.quota.get(self._pool) if terms and tier is Tier.ON_DEMAND else None
