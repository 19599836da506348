"""Tells a restored sliceq which of the jobs that it takes for unfinished have succeeded here."""

import asyncio
import time
from collections.abc import Callable

from sliceq.hosts.messages import LostSuccess, Orders
from sliceq.model.jobs import OutcomeStatus
from sliceq_agent import store, threads
from sliceq_agent.keeping.ipc import Gone
from sliceq_agent.store import Files, Record

_AT_ONCE = 1000

Gaps = tuple[tuple[int, int], ...]


class LostSuccesses:
    def __init__(self, changed: Callable[[], None]) -> None:
        self.telling: tuple[LostSuccess, ...] = ()
        self._changed = changed
        self._since = 0.0
        self._untold: list[LostSuccess] = []
        self._gaps: Gaps = ()
        self._has_new_gaps = asyncio.Event()

    async def run(self) -> None:
        while True:
            await self._has_new_gaps.wait()
            self._has_new_gaps.clear()
            found = await threads.call(_all_in, self._gaps)
            self._untold += found
            self._go_on()

    def heard(self, orders: Orders, asked_at: float) -> None:
        if orders.gaps != self._gaps:
            self._gaps = orders.gaps
            self._has_new_gaps.set()
        if self.telling and asked_at > self._since:
            self.telling = ()
            self._go_on()

    def note_gone(self, files: Files) -> None:
        if self._gaps and (success := _success_in(self._gaps, files)):
            self._untold.append(success)
            self._go_on()

    def _go_on(self) -> None:
        if self._untold and not self.telling:
            self.telling, self._since = tuple(self._untold[:_AT_ONCE]), time.monotonic()
            del self._untold[:_AT_ONCE]
            self._changed()


def _all_in(gaps: Gaps) -> list[LostSuccess]:
    found = (_success_in(gaps, Files(each.parent.name, each.stem)) for each in store.WORK.glob("*/*.ending"))
    return list(filter(None, found))


def _success_in(gaps: Gaps, files: Files) -> LostSuccess | None:
    """Of an attempt that began within a gap. sliceq passes over those whose request it has never had."""
    record, gone = store.load(files.record, Record), store.load(files.ending, Gone)
    if not (record and gone and gone.ending and gone.ending.status == OutcomeStatus.SUCCEEDED):
        return None
    is_lost = any(after < record.seq < until for after, until in gaps)
    return LostSuccess(name=record.name, uid=record.uid, attempt=record.attempt) if is_lost else None
