"""Reads of the Faust table, and the few indexes that keep them from scanning it."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator

from sortedcontainers import SortedList

from sliceq.client.views import HostView
from sliceq.core.decide import unknown_location
from sliceq.core.state.location_state import is_unfinished
from sliceq.kafka.cluster import Cluster
from sliceq.model.arrays import Array
from sliceq.model.chip_counts import held_by_host
from sliceq.model.errors import Code, Refused
from sliceq.model.fleet import Fleet, HostState, HostStatus
from sliceq.model.names import ANY, split_name
from sliceq.model.records import Changes, Key, Kind, Record
from sliceq.model.resource import Resource, hosts_in
from sliceq.model.times import Millis
from sliceq_status.table import OnChange, StateTable

Cursor = tuple[str, int]
"""A place in a listing: a location, and the `seq` at which a request was created there."""


class Catalog:
    def __init__(self, cluster: Cluster) -> None:
        self.table = StateTable(cluster, self._on_change)
        self.listeners: list[OnChange] = []
        self._locations: SortedList[str] = SortedList()
        self._by_creation: SortedList[tuple[str, int, str]] = SortedList()
        self._heartbeats: Counter[tuple[str, Millis]] = Counter()
        self._by_location: dict[str, Changes] = defaultdict(dict)
        self._waiters: dict[Key, set[asyncio.Event]] = {}

    def require_caught_up(self) -> None:
        if not self.table.caught_up:
            raise Refused(Code.UNAVAILABLE, "this status replica is still reading the state; try again shortly")

    def fleets(self) -> dict[str, Fleet]:
        return {location: self.fleet(location) for location in self._locations}

    def fleet(self, location: str) -> Fleet:
        fleet = self.table.get(Key(location, Kind.FLEET))
        if not isinstance(fleet, Fleet):
            error = unknown_location(location)
            raise Refused(error.code, error.message)
        return fleet

    def snapshot(self, location: str) -> Changes:
        """Its records but for answers. Only references are copied, and a thread may go through them."""
        return self._by_location[location].copy()

    def resource(self, name: str) -> Resource | None:
        resource = self.table.get(resource_key(name))
        return resource if isinstance(resource, Resource) else None

    def array(self, name: str) -> Array | None:
        array = self.table.get(Key(split_name(name).location, Kind.ARRAY, name))
        return array if isinstance(array, Array) else None

    def definition_of(self, resource: Resource) -> Resource | Array:
        """What was created: a task's job, owner and seal are its array's."""
        return (resource.spec.task and self.array(resource.spec.task.array)) or resource

    def resources(self, location: str = ANY, after: Cursor | None = None) -> Iterator[Resource]:
        """By location, then in order of creation."""
        start = max((after[0], after[1] + 1) if after else ("", 0), ("" if location == ANY else location, 0))
        for home, _, name in self._by_creation.irange((*start, "")):
            if location not in (ANY, home):
                return
            resource = self.table.get(Key(home, Kind.RESOURCE, name))
            assert isinstance(resource, Resource)
            yield resource

    def hosts(self, location: str, only: str | None = None) -> list[HostView]:
        fleet = self.fleet(location)
        placed = [resource for resource in self.resources(location) if resource.placement]
        held, holders = held_by_host(placed), defaultdict(list)
        for resource in placed:
            for host in hosts_in(resource.placement):
                holders[host].append(resource.name)
        return [
            HostView(
                location=location,
                host=host,
                pool=pool_name,
                rack=rack_name,
                block=rack.block,
                state=status.state,
                reason=status.reason,
                cause=status.cause,
                chips=pool.chips_per_host,
                held_chips=held[host],
                holders=holders[host],
            )
            for pool_name, pool in fleet.pools.items()
            for rack_name, rack in pool.racks.items()
            for host in rack.hosts
            if only in (None, host)
            for status in [self._host_status(location, host)]
        ]

    def _host_status(self, location: str, host: str) -> HostStatus:
        status = self.table.get(Key(location, Kind.HOST, host))
        return status if isinstance(status, HostStatus) else HostStatus(HostState.UP)

    def shortest_heartbeats(self) -> dict[str, Millis]:
        """For each location where an unfinished request has a heartbeat timeout."""
        return dict(sorted(self._heartbeats, reverse=True))

    async def until(self, key: Key, is_done: Callable[[Record | None], bool]) -> Record | None:
        """The key's record, as soon as it passes the test."""
        changed = asyncio.Event()
        self._waiters.setdefault(key, set()).add(changed)
        try:
            while not is_done(record := self.table.get(key)):
                await changed.wait()
                changed.clear()
            return record
        finally:
            self._waiters[key].remove(changed)
            if not self._waiters[key]:
                del self._waiters[key]

    def _on_change(self, key: Key, old: Record | None, new: Record | None) -> None:
        if key.kind is Kind.FLEET and old is None:
            self._locations.add(key.location)
        if key.kind is Kind.FLEET and new is None:
            self._locations.remove(key.location)
        if key.kind is Kind.RESOURCE:
            self._index(key, old if isinstance(old, Resource) else None, new if isinstance(new, Resource) else None)
        if key.kind is not Kind.ANSWER:
            self._by_location[key.location][key] = new
            if new is None:
                del self._by_location[key.location][key]
        for listener in self.listeners:
            listener(key, old, new)
        for waiter in self._waiters.get(key, ()):
            waiter.set()

    def _index(self, key: Key, old: Resource | None, new: Resource | None) -> None:
        if (old and old.uid) != (new and new.uid):
            if old:
                self._by_creation.remove((key.location, old.first_seq, key.id))
            if new:
                self._by_creation.add((key.location, new.first_seq, key.id))
        for resource, change in ((old, -1), (new, 1)):
            if resource and resource.spec.heartbeat and is_unfinished(resource):
                entry = key.location, resource.spec.heartbeat
                self._heartbeats[entry] += change
                if not self._heartbeats[entry]:
                    del self._heartbeats[entry]


def resource_key(name: str) -> Key:
    return Key(split_name(name).location, Kind.RESOURCE, name)
