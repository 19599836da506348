"""Keeps each location's board fresh, at a cost that does not grow with the number of open tabs."""

import asyncio
import time
from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import NamedTuple

import msgspec

from sliceq.model.agents import Agent, DrainedChips
from sliceq.model.arrays import Array
from sliceq.model.fleet import HostStatus
from sliceq.model.records import by_id
from sliceq.model.resource import Resource
from sliceq.runtime.clock import now
from sliceq_status.console.board import Board, Json
from sliceq_status.console.replies import Reply
from sliceq_status.store.catalog import Catalog
from sliceq_status.store.insights import Insights

_REST_FACTOR = 5
"""A board is kept at least this many times as long as its answers took to work out."""
_PATIENCE_SECONDS = 0.2
_SLOW_SECONDS = 0.9
_STALE_SECONDS = 10
_LONGEST_QUIET_SECONDS = 300
_ANSWERS_KEPT = 256

View = Callable[..., Json]
"""A pure function of a board, and of hashable arguments."""


class _Quiet(NamedTuple):
    """A stretch of time in which a location has had no event."""

    seq: int
    since: float
    next_look: float


class _Edition:
    """A board, and the answers that have been worked out from it."""

    def __init__(self, board: Board) -> None:
        self.board = board
        self.checked_at = self._made_at = time.monotonic()
        self._seconds = seconds = [0.0]

        # It must not refer to `self`: a cycle would keep old boards until the next full collection.
        @lru_cache(_ANSWERS_KEPT)
        def answer(view: View, *arguments: Hashable) -> Reply:
            started = time.thread_time()
            body = msgspec.json.encode(view(board, *arguments))
            seconds[0] += time.thread_time() - started
            return Reply.of(body)

        self.answer = answer

    @property
    def has_rested(self) -> bool:
        return time.monotonic() >= self._made_at + _REST_FACTOR * self._seconds[0]


def _is_same(one: Mapping[str, object], other: Mapping[str, object]) -> bool:
    return one is other or not (one or other)


class Boards:
    def __init__(self, catalog: Catalog, insights: Insights) -> None:
        self._catalog = catalog
        self._insights = insights
        self._editions: dict[str, _Edition] = {}
        self._renewals: dict[str, asyncio.Task[None]] = {}
        self._quiet: dict[str, _Quiet] = {}
        self._thread = ThreadPoolExecutor(1)

    async def answer(self, location: str, view: View, *arguments: Hashable) -> Reply:
        edition = await self._edition(location)
        return await asyncio.wrap_future(self._thread.submit(edition.answer, view, *arguments))

    async def _edition(self, location: str) -> _Edition:
        """A recent one is served while the next is slow to come, so that typing in a search stays quick."""
        self._catalog.fleet(location)
        edition = self._editions.get(location)
        if edition and (not edition.has_rested or self._is_quiet(location)):
            return edition
        renewal = self._renewals.get(location)
        if renewal is None or renewal.done():
            renewal = self._renewals[location] = asyncio.create_task(self._renew(location))
        is_recent = edition and time.monotonic() < edition.checked_at + _STALE_SECONDS
        await asyncio.wait([renewal], timeout=_PATIENCE_SECONDS if is_recent else None)
        if renewal.done():
            renewal.result()
        return self._editions[location]

    def _is_quiet(self, location: str) -> bool:
        quiet = self._quiet[location]
        return quiet.seq == self._catalog.table.clocks[location][0] and time.monotonic() < quiet.next_look

    def _plan_next_look(self, location: str, seq: int, was_slow: bool) -> None:
        """Asking for a forecast that has aged runs it again. Where that is slow and nothing happens, ask ever less."""
        last, instant = self._quiet.get(location), time.monotonic()
        since = last.since if last and last.seq == seq else instant
        pause = min(_LONGEST_QUIET_SECONDS, (instant - since) / 2) if was_slow else 0
        self._quiet[location] = _Quiet(seq, since, instant + pause)

    async def _renew(self, location: str) -> None:
        started = time.monotonic()
        standings, forecast = await asyncio.gather(
            self._insights.standings(location), self._insights.forecast(location)
        )
        seq, changed_at = self._catalog.table.clocks[location]
        self._plan_next_look(location, seq, was_slow=time.monotonic() - started > _SLOW_SECONDS)
        if last := self._editions.get(location):
            board = last.board
            is_current = board.seq == seq and not board.is_outdated_at(now())
            if is_current and _is_same(board.standings, standings) and _is_same(board.forecast, forecast):
                last.checked_at = time.monotonic()
                return
        records, fleet, at = self._catalog.snapshot(location), self._catalog.fleet(location), now()

        def new_board() -> Board:
            resources = [each for each in records.values() if isinstance(each, Resource)]
            hosts, drained = by_id(records, HostStatus), by_id(records, DrainedChips)
            arrays, agents = by_id(records, Array), by_id(records, Agent)
            return Board(seq, at, fleet, resources, hosts, standings, forecast, drained, arrays, changed_at, agents)

        self._editions[location] = _Edition(await asyncio.to_thread(new_board))
