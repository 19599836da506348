"""Waits and use, measured from events."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, TypeVar

from sliceq.model.causes import is_preemption
from sliceq.model.events import (
    AgentChanged,
    AlternativeChosen,
    EndRequested,
    Event,
    FleetApplied,
    Refusal,
    StateChanged,
    Updated,
)
from sliceq.model.jobs import count_of
from sliceq.model.lifecycle import ALLOCATED, OVER, QUEUED, Reason, State
from sliceq.model.names import split_name
from sliceq.model.resource import Spec
from sliceq.model.times import SECOND, Millis, from_rfc3339
from sliceq.simulation.amounts import NOTHING, Amounts, Inventory, total

K = TypeVar("K", str, float)

_PART_OF_A_CHIP = 0.5
"""Stands for the class of all parts."""
_USE_KEYS = {
    "chips": "utilization",
    "accelerators": "acceleratorUtilization",
    "cores": "coreUtilization",
    "memory_mib": "memoryUtilization",
}


@dataclass(slots=True)
class Job:
    name: str
    project: str
    chips: float
    arrival: Millis
    pool: str
    queue: str | None
    wait: Millis | None = None
    """From arrival until it was first ACTIVE."""
    delay: Millis | None = None
    """Of one that did all of its work: its end, less its arrival, less its duration."""
    preemptions: int = 0
    fits_its_limit: bool = False
    is_released: bool = False
    """Within a notice, so its reason stays that of the preemption."""
    is_cut: bool = False
    """Its run limit ended it, and it is not known to have been done by then."""
    has_finished: bool = False
    """It was released, deleted or cut, and did not fail or lose its chips for good."""
    recorded_wait: Millis | None = None
    """How long it waited under the scheduler whose history this is."""
    count: int = 1
    """More, while it stands for tasks that have never started."""

    def change_to(self, spec: Spec) -> None:
        self.chips, self.pool, self.queue = spec.chips, spec.pool, spec.queue


class Snapshot(NamedTuple):
    """How things stood from `time` until the next snapshot."""

    time: Millis
    owned: Amounts
    held: Amounts
    queued: int


def _mean(values: list[float]) -> float:
    return sum(values) / len(values) if values else 0.0


def _p99(in_order: list[float]) -> float:
    return in_order[math.ceil(0.99 * len(in_order)) - 1] if in_order else 0.0


def _recorded_figures(started: list[Job]) -> dict[str, float]:
    """Empty unless the jobs are from another scheduler's history."""
    waits = sorted(job.recorded_wait / SECOND for job in started if job.recorded_wait is not None)
    if not waits:
        return {}
    return {
        "recorded": len(waits),
        "recordedMeanWaitSeconds": _mean(waits),
        "recordedP99WaitSeconds": _p99(waits),
        "recordedMaxWaitSeconds": max(waits),
    }


def figures_of(jobs: list[Job]) -> dict[str, float]:
    waits = sorted(job.wait / SECOND for job in jobs if job.wait is not None)
    delays = [job.delay / SECOND for job in jobs if job.delay is not None]
    return {
        "jobs": sum(job.count for job in jobs),
        "started": len(waits),
        "meanWaitSeconds": _mean(waits),
        "p99WaitSeconds": _p99(waits),
        "maxWaitSeconds": max(waits, default=0.0),
        **_recorded_figures([job for job in jobs if job.wait is not None]),
        "meanDelaySeconds": _mean(delays),
        "maxDelaySeconds": max(delays, default=0.0),
        "preemptions": sum(job.preemptions for job in jobs),
        "cut": sum(job.is_cut for job in jobs),
        "unfinished": sum(job.count for job in jobs if not job.has_finished),
    }


def _size_class(job: Job) -> float:
    if job.chips < 1:
        return _PART_OF_A_CHIP if job.chips else 0
    return 1 << (math.ceil(job.chips) - 1).bit_length()


def _size_name(most: float) -> str:
    if most == _PART_OF_A_CHIP:
        return "<1"
    return str(most) if most <= 2 else f"{most // 2 + 1}-{most}"


class Summary:
    def __init__(self) -> None:
        self.jobs: dict[str, Job] = {}
        self.refused = 0
        self.durations: dict[str, Millis | None] = {}
        """By name, how long a job's own work takes, where that is known. No event says so."""
        self._inventories: dict[str, Inventory] = {}
        self._owned = NOTHING
        self._held = NOTHING
        self._held_by: dict[str, Amounts] = {}
        self._queued = 0
        self._with_rest: dict[str, Job] = {}
        self._snapshots: list[Snapshot] = []
        self._last_change: Millis = 0

    def observe(self, event: Event) -> None:
        match event.data:
            case StateChanged() as fact if fact.reason is not Reason.RETENTION_OVER:
                self._observe_move(event, fact)
                self._last_change = event.time
            case EndRequested(uid=uid, reason=Reason.RELEASED):
                self.jobs[uid].is_released = True
                return
            case FleetApplied(fleet=fleet):
                before = self._inventories.get(event.location)
                self._inventories[event.location] = Inventory(fleet, before.agents if before else {})
                self._owned = total(each.owned for each in self._inventories.values())
            case AgentChanged(host=host, agent=agent):
                self._inventories[event.location].put_agent(host, agent)
                self._owned = total(each.owned for each in self._inventories.values())
            case AlternativeChosen(uid=uid, spec=Spec() as spec) | Updated(uid=uid, spec=Spec() as spec):
                self.jobs[uid].change_to(spec)
                return
            case Refusal():
                self.refused += 1
                return
            case _:
                return
        if self._snapshots and self._snapshots[-1].time == event.time:
            self._snapshots.pop()
        if self.jobs:
            self._snapshots.append(Snapshot(event.time, self._owned, self._held, self._queued))

    def _observe_move(self, event: Event, fact: StateChanged) -> None:
        if spec := fact.spec:
            project = split_name(event.subject).project
            self.jobs[fact.uid] = Job(event.subject, project, spec.chips, spec.arrival, spec.pool, spec.queue)
        job = self.jobs[fact.uid]
        job.count = count_of(fact.rest)
        if fact.rest:
            self._with_rest[event.subject] = job
        if fact.split_from:
            whole = self._with_rest[fact.split_from]
            whole.count, job.has_finished = whole.count - job.count, whole.has_finished
            return
        if fact.to is State.ACTIVE and job.wait is None:
            job.wait = event.time - job.arrival
        if fact.to is State.SUSPENDING and is_preemption(fact.reason, fact.cause):
            job.preemptions += 1
        if fact.to is State.ACTIVE and fact.ends_at and (duration := self.durations.get(event.subject)) is not None:
            job.fits_its_limit = event.time + duration <= from_rfc3339(fact.ends_at)
        if fact.to in OVER and fact.source not in OVER:
            job.has_finished = job.is_released or fact.reason in (Reason.RELEASED, Reason.DELETED, Reason.RUN_TIME_OVER)
            job.is_cut = fact.reason is Reason.RUN_TIME_OVER and not job.fits_its_limit
            duration = self.durations.get(event.subject)
            if duration is not None and job.has_finished and job.wait is not None and not job.is_cut:
                job.delay = max(0, event.time - job.arrival - duration)
        self._update_totals(event.location, job, fact)

    def _update_totals(self, location: str, job: Job, fact: StateChanged) -> None:
        if fact.to in ALLOCATED and fact.source not in ALLOCATED:
            self._held_by[fact.uid] = self._inventories[location].held_by(job.pool, fact.placement)
            self._held = self._held.plus(self._held_by[fact.uid])
        elif fact.source in ALLOCATED and fact.to not in ALLOCATED:
            self._held = self._held.minus(self._held_by.pop(fact.uid))
        if fact.source in QUEUED:
            self._queued -= job.count
        if fact.to in QUEUED:
            self._queued += job.count

    def snapshots(self) -> list[Snapshot]:
        """From the first arrival to the last change of any request, short of its deletion."""
        return [snapshot for snapshot in self._snapshots if snapshot.time <= self._last_change]

    def _grouped(self, key: Callable[[Job], K]) -> dict[K, dict[str, float]]:
        groups: dict[K, list[Job]] = {}
        for job in self.jobs.values():
            groups.setdefault(key(job), []).append(job)
        return {name: figures_of(groups[name]) for name in sorted(groups)}

    def by_project(self) -> dict[str, dict[str, float]]:
        return self._grouped(lambda job: job.project)

    def by_queue(self) -> dict[str, dict[str, float]]:
        """Empty where the fleet has no queues."""
        if not any(job.queue for job in self.jobs.values()):
            return {}
        return {name: figures for name, figures in self._grouped(lambda job: job.queue or "").items() if name}

    def by_size(self) -> dict[str, dict[str, float]]:
        """Chips: none, a part of one, and then classes that end at powers of two."""
        return {_size_name(most): figures for most, figures in self._grouped(_size_class).items()}

    def counted(self) -> list[str]:
        """The fields of `Amounts` whose use is worth telling. Accelerators are, where some chips are cores."""
        owned = {snapshot.owned for snapshot in self._snapshots}
        is_counted = {
            "chips": True,
            "accelerators": any(0 < each.accelerators < each.chips for each in owned),
            "cores": any(each.cores for each in owned),
            "memory_mib": any(each.memory_mib for each in owned),
        }
        return [field for field in Amounts._fields if is_counted[field]]

    def _use_of(self, field: str) -> float:
        index = Amounts._fields.index(field)
        owned = held = 0.0
        for snapshot, following in pairwise(self.snapshots()):
            owned += snapshot.owned[index] * (following.time - snapshot.time)
            held += snapshot.held[index] * (following.time - snapshot.time)
        return held / owned if owned else 0.0

    def totals(self) -> dict[str, float]:
        return {
            **figures_of(list(self.jobs.values())),
            **{_USE_KEYS[field]: self._use_of(field) for field in self.counted()},
            "refused": self.refused,
        }
