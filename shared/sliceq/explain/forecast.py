"""When each waiting request should start: the real core, run forward once with no further arrivals."""

from msgspec.structs import replace

from sliceq.core.index.location import Location
from sliceq.core.policy.lineup import Lineup
from sliceq.explain.run_times import RunTimes
from sliceq.model import limits
from sliceq.model.events import Event, StateChanged
from sliceq.model.lifecycle import QUEUED, State
from sliceq.model.records import Changes, Key, Kind
from sliceq.model.resource import Resource
from sliceq.model.times import Millis
from sliceq.simulation.simulator import Simulator

QUEUE_DEPTH = 2000
"""How many of each pool's waiting requests take part in the run."""
MOST_EVENTS = 50_000

Forecast = dict[str, Millis]
"""By name. A request is missing if it would expire, or waits for work of which nothing says when it ends."""


def _weight(resource: Resource) -> float:
    return resource.spec.chips or 1


class ForwardRun:
    """It copies what it needs, so `run` may go on in another thread while the location changes."""

    def __init__(self, location: Location, now: Millis) -> None:
        self._name, self._seq, self._time, self._now = location.name, location.seq, location.time, now
        self._fleet = location.fleet
        self._resources = list(location.resources.values())
        self._queues = {
            name: [location.resources[each] for each in Lineup(location, pool, now).names()]
            for name, pool in location.pools.items()
        }
        self._records: Changes = dict(
            location.records(Kind.HOST, Kind.AGENT, Kind.CHIPS, Kind.HOLDS, Kind.OPPORTUNITIES, Kind.ARRAY, Kind.USAGE)
        )
        self._starts: Forecast = {}
        self._waiting: set[str] = set()
        self._events = 0

    def run(self) -> Forecast:
        out = [each for each in self._resources if each.state in QUEUED and each.is_out_of_the_running]
        for resource in sorted(out, key=lambda each: each.first_seq):
            self._queues[resource.spec.pool].append(resource)
        heads = [resource for queue in self._queues.values() for resource in queue[:QUEUE_DEPTH]]
        if not heads:
            return {}
        self._waiting = {resource.name for resource in heads}
        simulator = self._simulator([*(each for each in self._resources if each.placement), *heads])
        while self._waiting and self._events < MOST_EVENTS and (instant := simulator.next_instant()) is not None:
            simulator.advance(instant)
            self._events += 1  # a pass may take time, and give no event
        unreached = self._waiting if self._events >= MOST_EVENTS else set()
        for queue in self._queues.values():
            rest = [*(each for each in queue[:QUEUE_DEPTH] if each.name in unreached), *queue[QUEUE_DEPTH:]]
            self._extrapolate(queue[:QUEUE_DEPTH], rest, simulator.now if unreached else None)
        return self._starts

    def _simulator(self, resources: list[Resource]) -> Simulator:
        location, run_times = Location(self._name), RunTimes(self._fleet, self._resources, self._now)
        ever = limits.DURATION_SECONDS  # deleting records is idle work
        fleet = replace(self._fleet, record_retention_seconds=ever, job_retention_seconds=ever)
        records = {Key(self._name, Kind.RESOURCE, resource.name): resource for resource in resources}
        arrays = {resource.spec.task.array for resource in resources if resource.spec.task}
        others = {key: each for key, each in self._records.items() if key.kind is not Kind.ARRAY or key.id in arrays}
        location.catch_up(self._seq, self._time, {Key(self._name, Kind.FLEET): fleet, **others, **records})
        durations = {each.name: length for each in resources if (length := run_times.expected(each)) is not None}
        simulator = Simulator({}, self._observe)
        simulator.resume(location, self._now, durations)
        return simulator

    def _observe(self, event: Event) -> None:
        self._events += 1
        if isinstance(fact := event.data, StateChanged) and event.subject in self._waiting and fact.to not in QUEUED:
            self._waiting.remove(event.subject)
            if fact.to is State.PROVISIONING:
                self._starts[event.subject] = event.time

    def _extrapolate(self, head: list[Resource], rest: list[Resource], cut_short_at: Millis | None) -> None:
        """Those that the run did not reach follow in order, at the pace in chips that it showed.

        It shows no pace if it started nothing after its first instant, or if the last of its requests never starts.
        """
        started = [resource for resource in head if resource.name in self._starts]
        last_start = max((self._starts[resource.name] for resource in started), default=self._now)
        if last_start == self._now or (cut_short_at is None and head[-1].name in self._waiting):
            return
        time = cut_short_at or last_start
        pace, chips = (time - self._now) / sum(map(_weight, started)), 0.0
        for resource in rest:
            chips += _weight(resource)
            if (start := max(time + round(pace * chips), resource.not_before or 0)) < limits.END_OF_TIME:
                self._starts[resource.name] = start
