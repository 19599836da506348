"""A costly result that is worked out only when asked for, and only for a share of the time."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

T = TypeVar("T")

PATIENCE_SECONDS = 1
_REST_FACTOR = 3
"""After each run it rests this many times as long."""


class Throttled(Generic[T]):
    def __init__(self, work: Callable[[], Awaitable[T]], version: Callable[[], object]) -> None:
        self._work = work
        self._version = version
        self._last: tuple[object, T] | None = None
        self._task: asyncio.Task[None] | None = None
        self._rested_at = 0.0

    async def get(self, must_have_one: bool = False, patience: float = PATIENCE_SECONDS) -> T | None:
        """For the current version if that is ready within `patience`, and otherwise the last that there is."""
        wanted, deadline = self._version(), time.monotonic() + patience
        for _ in range(2):  # a run that is under way may have begun before the change
            if self._last and self._last[0] == wanted:
                break
            if self._task is None or self._task.done():
                self._task = asyncio.create_task(self._run())
            task, left = self._task, max(0, deadline - time.monotonic())
            if not (await asyncio.wait([task], timeout=None if must_have_one and not self._last else left))[0]:
                break
            task.result()
        return self._last[1] if self._last else None

    async def _run(self) -> None:
        await asyncio.sleep(self._rested_at - time.monotonic())
        version, started = self._version(), time.monotonic()
        self._last = version, await self._work()
        self._rested_at = time.monotonic() + _REST_FACTOR * (time.monotonic() - started)
