"""Unfinished requests and arrays, by owner and job name. A singleton waits for its namesakes."""

from msgspec import Raw
from sortedcontainers import SortedList

from sliceq.core.state.location_state import LocationState, is_unfinished
from sliceq.model.arrays import Array
from sliceq.model.jobs import slurm_job_in
from sliceq.model.names import split_name
from sliceq.model.resource import Resource

Group = tuple[str | None, str]
"""An owner, and a job name."""


def group_of(owner: str | None, name: str, queued_resource: Raw) -> Group:
    slurm = slurm_job_in(queued_resource)
    return owner, (slurm and slurm.name) or split_name(name).id


class Namesakes:
    def __init__(self, location: LocationState) -> None:
        self._location = location
        self._entries: dict[str, tuple[Group, int]] = {}
        self._by_arrival: dict[Group, SortedList[tuple[int, str]]] = {}
        self._running: dict[Group, set[str]] = {}
        for name in (*location.arrays, *(name for name, each in location.resources.items() if not each.spec.task)):
            self.refresh(name)

    def _unfinished(self, name: str) -> Resource | Array | None:
        location = self._location
        if name in location.tasks:
            return location.arrays.get(name) if location.tasks[name].unfinished else None
        resource = location.resources.get(name)
        return resource if resource and is_unfinished(resource) and not resource.spec.task else None

    def refresh(self, name: str) -> None:
        """After any change to that request, or to that array or one of its tasks."""
        subject = self._unfinished(name)
        if name in self._entries and (subject is None or subject.first_seq != self._entries[name][1]):
            self._remove(name)
        if subject is None:
            return
        if name not in self._entries:
            group = group_of(subject.owner, name, subject.queued_resource)
            self._entries[name] = group, subject.first_seq
            self._by_arrival.setdefault(group, SortedList()).add((subject.first_seq, name))
        running = self._running.setdefault(self._entries[name][0], set())
        if subject.was_active if isinstance(subject, Array) else subject.placement:
            running.add(name)
        else:
            running.discard(name)

    def _remove(self, name: str) -> None:
        group, first_seq = self._entries.pop(name)
        self._by_arrival[group].remove((first_seq, name))
        self._running[group].discard(name)
        if not self._by_arrival[group]:
            del self._by_arrival[group], self._running[group]

    def last_of(self, group: Group) -> str | None:
        return self._by_arrival[group][-1][1] if group in self._by_arrival else None

    def ahead_of(self, name: str) -> str | None:
        """The namesake that came just before it; or else, as in Slurm, a later one that runs already."""
        if name not in self._entries:
            return None
        group, first_seq = self._entries[name]
        if place := self._by_arrival[group].bisect_left((first_seq, name)):
            return self._by_arrival[group][place - 1][1]
        return min(self._running[group] - {name}, default=None)
