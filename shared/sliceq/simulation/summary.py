"""Waits and use, measured from events."""

import math
from dataclasses import dataclass

from sliceq.model.events import Event, FleetApplied, Refusal, StateChanged
from sliceq.model.lifecycle import HOLDING, Reason, State
from sliceq.model.names import split_name
from sliceq.model.times import SECOND, Millis


@dataclass(slots=True)
class Job:
    project: str
    chips: int
    arrival: Millis
    wait: Millis | None = None
    """From arrival until it was first ACTIVE."""
    preemptions: int = 0


def waits_of(jobs: list[Job]) -> dict[str, float]:
    waits = sorted(job.wait / SECOND for job in jobs if job.wait is not None)
    return {
        "jobs": len(jobs),
        "started": len(waits),
        "meanWaitSeconds": sum(waits) / len(waits) if waits else 0.0,
        "p99WaitSeconds": waits[math.ceil(0.99 * len(waits)) - 1] if waits else 0.0,
        "maxWaitSeconds": waits[-1] if waits else 0.0,
    }


class Summary:
    """Utilization is chip time held over chip time owned, from the first arrival to the last change of hands."""

    def __init__(self) -> None:
        self.jobs: dict[str, Job] = {}
        self.refused = 0
        self._owned: dict[str, int] = {}
        self._held = 0
        self._time: Millis = 0
        self._held_time = self._owned_time = self._owned_time_to_last_change = 0

    def observe(self, event: Event) -> None:
        if self.jobs:
            self._held_time += self._held * (event.time - self._time)
            self._owned_time += sum(self._owned.values()) * (event.time - self._time)
        self._time = event.time
        match event.data:
            case StateChanged() as fact:
                self._observe_move(event, fact)
            case FleetApplied(fleet=fleet):
                self._owned[event.location] = sum(p.chips_per_host * len(p.hosts) for p in fleet.pools.values())
            case Refusal():
                self.refused += 1

    def _observe_move(self, event: Event, fact: StateChanged) -> None:
        if fact.spec:
            self.jobs[fact.uid] = Job(split_name(event.subject).project, fact.spec.chips, fact.spec.arrival)
        job = self.jobs[fact.uid]
        if fact.to is State.ACTIVE and job.wait is None:
            job.wait = event.time - job.arrival
        if fact.to is State.SUSPENDING and fact.reason is Reason.PREEMPTED:
            job.preemptions += 1
        if change := (fact.to in HOLDING) - (fact.source in HOLDING):
            self._held += change * job.chips
            self._owned_time_to_last_change = self._owned_time

    def to_json(self) -> dict[str, float]:
        # Work that never ends is counted up to the last event, so the time owned must be too.
        owned = self._owned_time if self._held else self._owned_time_to_last_change
        return {
            **waits_of(list(self.jobs.values())),
            "utilization": self._held_time / owned if owned else 0.0,
            "preemptions": sum(job.preemptions for job in self.jobs.values()),
            "refused": self.refused,
        }
