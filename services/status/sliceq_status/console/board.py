"""One location at one moment, arranged for the console. It never changes, so a thread may read it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any

from sliceq.explain.reasons import Standing
from sliceq.model.agents import DrainedChips
from sliceq.model.fleet import Fleet, HostStatus
from sliceq.model.lifecycle import ALLOCATED, OVER, State
from sliceq.model.resource import Resource, hosts_in
from sliceq.model.times import Millis

Json = dict[str, Any]

_UNPLACED = 1 << 40


class Phase(StrEnum):
    WAITING = "waiting"
    RUNNING = "running"
    FINISHED = "finished"


PHASES = {
    state: Phase.RUNNING if state in ALLOCATED else Phase.FINISHED if state in OVER else Phase.WAITING
    for state in State
}


def kept_hosts(resource: Resource) -> Iterable[str]:
    """Those that are being emptied for it, by a hold or by preemption."""
    return hosts_in(resource.claim.placement) if resource.claim else resource.hold or ()


def hosts_of(resource: Resource) -> list[str]:
    return hosts_in(resource.placement) or list(kept_hosts(resource))


def short_name(resource: Resource) -> str:
    return f"{resource.project}/{resource.name.rpartition('/')[2]}"


@dataclass(frozen=True)
class Board:
    seq: int
    time: Millis
    fleet: Fleet
    resources: list[Resource]
    out_of_service: Mapping[str, HostStatus]
    standings: Mapping[str, Standing]
    forecast: Mapping[str, Millis]
    drained: Mapping[str, DrainedChips] = field(default_factory=dict)

    @cached_property
    def by_phase(self) -> dict[Phase, list[Resource]]:
        """Those that wait in their turn, and the others with the latest change first."""
        groups: dict[Phase, list[Resource]] = {phase: [] for phase in Phase}
        for resource in self.resources:
            groups[PHASES[resource.state]].append(resource)
        groups[Phase.WAITING].sort(key=self._turn)
        for phase in (Phase.RUNNING, Phase.FINISHED):
            groups[phase].sort(key=lambda resource: -resource.since)
        return groups

    def _turn(self, resource: Resource) -> int:
        standing = self.standings.get(resource.name)
        return (standing and standing.position) or _UNPLACED + resource.first_seq

    def standing(self, resource: Resource) -> Standing | None:
        """Standings may be older than the board, and so name a request that has started since."""
        return self.standings.get(resource.name) if PHASES[resource.state] is Phase.WAITING else None

    @cached_property
    def promised(self) -> list[Resource]:
        return [each for each in self.by_phase[Phase.WAITING] if each.hold or each.claim]

    @cached_property
    def search_texts(self) -> dict[str, str]:
        return {
            each.name: f"{short_name(each)} {each.owner or ''} {' '.join(hosts_of(each))}".casefold()
            for each in self.resources
        }
