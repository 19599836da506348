"""What each owner has, over all of a location's pools, wherever a project, a queue or a qos limits that."""

from collections import Counter
from typing import NamedTuple

from sliceq.model.fleet import Fleet, OwnerLimits
from sliceq.model.lifecycle import QUEUED
from sliceq.model.resource import Resource, Spec


def is_charged(resource: Resource | None) -> bool:
    return resource is not None and bool(resource.placement or resource.claim or resource.hold is not None)


class OwnerIn(NamedTuple):
    title: str
    """Such as `project vision` or `queue debug`."""
    owner: str


def owner_limits(fleet: Fleet, project: str, owner: str | None, spec: Spec) -> list[tuple[OwnerIn, OwnerLimits]]:
    terms = fleet.project(project)
    found = [(f"project {project}", terms.per_owner if terms else None)]
    found += [(title, each.per_owner) for title, each in fleet.queue_and_qos(spec.queue, spec.qos)]
    return [(OwnerIn(title, owner or ""), limits) for title, limits in found if limits]


class Owners:
    def __init__(self, fleet: Fleet) -> None:
        self.are_limited = fleet.queues_limit_owners() or any(
            each.per_owner for each in (fleet.projects or {}).values()
        )
        self.charged: dict[OwnerIn, dict[int, Resource]] = {}
        """Those that have chips, a claim or a hold, by the `seq` of each one's creation."""
        self.queued = Counter[OwnerIn]()
        self._fleet = fleet

    def update(self, old: Resource | None, new: Resource | None) -> None:
        for key in self._keys(old):
            assert old is not None
            if is_charged(old):
                del self.charged[key][old.first_seq]
                if not self.charged[key]:
                    del self.charged[key]
            if old.state in QUEUED:
                self.queued[key] -= old.count
                if not self.queued[key]:
                    del self.queued[key]
        for key in self._keys(new):
            assert new is not None
            if is_charged(new):
                self.charged.setdefault(key, {})[new.first_seq] = new
            if new.state in QUEUED:
                self.queued[key] += new.count

    def limits_of(self, resource: Resource) -> list[tuple[OwnerIn, OwnerLimits]]:
        return owner_limits(self._fleet, resource.project, resource.owner, resource.spec) if self.are_limited else []

    def _keys(self, resource: Resource | None) -> list[OwnerIn]:
        return [key for key, _ in self.limits_of(resource)] if resource else []
