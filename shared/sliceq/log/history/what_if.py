"""Runs the recorded arrivals and run times on another fleet."""

from collections.abc import Callable, Iterator
from typing import assert_never

from msgspec import Raw
from msgspec.structs import replace

from sliceq.core.index.location import Location
from sliceq.core.state.location_state import is_unfinished
from sliceq.model.commands import Create, Release, SetHost
from sliceq.model.errors import Code
from sliceq.model.events import (
    Acknowledged,
    AgentChanged,
    Amendment,
    ArrayCreated,
    ChipsChanged,
    ClockSetBack,
    Deleted,
    Event,
    FleetApplied,
    FormatRaised,
    HostChanged,
    InternalFact,
    NodeUpdated,
    Refusal,
    Restored,
    SignInChanged,
    StateChanged,
)
from sliceq.model.fleet import Fleet
from sliceq.model.lifecycle import Reason, State
from sliceq.model.names import split_name
from sliceq.model.resource import Node, Resource, last_run
from sliceq.model.times import Millis
from sliceq.simulation.simulator import Simulator
from sliceq.simulation.summary import Summary

_TimedCommand = tuple[Millis, int, Create | Release | SetHost, Millis | None]
"""When, in what order, a command, and how long the request that it makes runs."""


def _is_kept_out(resource: Resource) -> bool:
    return resource.blocked or resource.spec.paused


class WhatIf:
    """Observes a replay. Locations that the other fleet does not name are left out of both sides."""

    def __init__(self, fleets: dict[str, Fleet]) -> None:
        self.recorded = Summary()
        self.without_run_time = 0
        """Requests that ended, or still wait, in the queue. They are withdrawn at that same moment."""
        self.turned_away: dict[str, str] = {}
        """Why, for each request that the other fleet refuses, or fails as impossible."""
        self._fleets = fleets
        self._hosts = {name: fleet.pools_of_hosts() for name, fleet in fleets.items()}
        self._steps: list[_TimedCommand] = []
        self._open: dict[str, Resource] = {}
        self._let_in: dict[str, Millis] = {}
        """By uid, when a dependency, an array or an update last let it in. It starts no sooner on the other fleet."""
        self._names: set[str] = set()
        self._end: Millis = 0

    def observe(self, event: Event, location: Location) -> None:
        if event.location not in self._fleets:
            return
        self.recorded.observe(event)
        self._end = max(self._end, event.time)
        if isinstance(fact := event.data, InternalFact | Amendment):
            if before := self._open.get(event.subject):
                after = self._open[event.subject] = location.resources[event.subject]
                if _is_kept_out(before) and not _is_kept_out(after):
                    self._let_in[after.uid] = event.time
            return
        match fact:
            case StateChanged() if is_unfinished(resource := location.resources[event.subject]):
                self._open[event.subject] = resource
            case StateChanged() if last := self._open.pop(event.subject, None):
                self._steps += self._steps_of(last, event.time, location.seq)
            case HostChanged() if fact.host in self._hosts[event.location]:
                state = location.host_state(fact.host)
                command = SetHost(location=event.location, host=fact.host, state=state, cause=fact.cause)
                self._steps.append((event.time, location.seq, command, None))
            case (
                StateChanged()
                | HostChanged()
                | Deleted()
                | Acknowledged()
                | Refusal()
                | NodeUpdated()
                | ArrayCreated()
                | SignInChanged()
            ):
                pass
            case FleetApplied() | FormatRaised() | AgentChanged() | ChipsChanged() | ClockSetBack() | Restored():
                pass  # the other fleet stands throughout, with all of its chips
            case _:
                assert_never(fact)

    def _steps_of(self, resource: Resource, end: Millis, end_seq: int) -> Iterator[_TimedCommand]:
        # Where requests wait longer than they did, a name or a node id could still be in use.
        name = f"{resource.name}~{resource.first_seq}" if resource.name in self._names else resource.name
        self._names.add(name)
        nodes = tuple(Node(f"{resource.first_seq}-{n}", node.chips) for n, node in enumerate(resource.spec.nodes))
        let_in = end if _is_kept_out(resource) else self._let_in.pop(resource.uid, None)
        valid_after = max(filter(None, (resource.spec.valid_after, let_in)), default=None)
        spec = replace(
            resource.spec, nodes=nodes, heartbeat=None, job=None, task=None, valid_after=valid_after, paused=False
        )
        location = split_name(name).location
        run_time = last_run(resource, end)
        create = Create(location=location, name=name, spec=spec, queued_resource=Raw(b"{}"), owner=resource.owner)
        yield spec.arrival, resource.first_seq, create, run_time
        if run_time is None:
            self.without_run_time += 1
            yield max(end, spec.arrival), end_seq, Release(location=location, name=name), None

    def run(self, progress: Callable[[float], None]) -> Summary:
        for resource in self._open.values():
            # What still runs must outlast what still waits, or the end of the log would seem to start the queue.
            running = resource.state is State.ACTIVE
            self._steps += self._steps_of(resource, self._end + running, resource.last_seq)
        summary = Summary()

        def observe(event: Event) -> None:
            summary.observe(event)
            match event.data:
                case Refusal(error=error) if error.code is not Code.NOT_FOUND:  # that is the release of such a one
                    self.turned_away[event.subject] = error.message
                case StateChanged(reason=Reason.UNSATISFIABLE, error=why) if why:
                    self.turned_away[event.subject] = why.message

        simulator = Simulator(self._fleets, observe)
        for done, (at, _, command, run_time) in enumerate(sorted(self._steps, key=lambda step: step[:2])):
            progress(done / len(self._steps))
            simulator.advance(at)
            simulator.submit(command, run_time)
        simulator.advance()
        return summary
