"""What becomes of a message."""

import asyncio
import random
import time
from collections import Counter
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from unittest.mock import patch

import httpx2

CALLER = ContextVar("caller")
"""Whose agent or controller is running, since they share one process."""
_STRAY = 0.2
"""The chance that an answer to an abandoned call is taken for the answer to the open one."""


@dataclass
class Weather:
    """The chances of each message, on every link."""

    lost: float = 0
    late: float = 0
    repeated: float = 0
    counts: Counter = field(default_factory=Counter)

    def clear(self):
        self.lost = self.late = self.repeated = 0


class Link:
    """One way. It has dice of its own, so the order of two links' messages in one instant changes nothing."""

    def __init__(self, seed, kind, name, weather):
        self.dice = random.Random(f"{seed} {kind} {name}")
        self._kind, self._weather, self._cut_until = kind, weather, 0

    def cut(self, seconds):
        self._cut_until = time.monotonic() + seconds

    def delays(self):
        """One for each copy that arrives."""
        if time.monotonic() < self._cut_until or self._befalls("lost"):
            return []
        first = self.dice.expovariate(1 / 3) if self._befalls("late") else self.dice.uniform(0.001, 0.02)
        return [first, first + self.dice.expovariate(1 / 6)] if self._befalls("repeated") else [first]

    def _befalls(self, fate):
        happens = self.dice.random() < getattr(self._weather, fate)
        self._weather.counts[f"{fate} {self._kind}"] += happens
        return happens


@contextmanager
def played_network(seed):
    with (
        patch("httpx2.AsyncClient", lambda **_: _HttpClient(CALLER.get())),
        patch("sliceq.hosts.link.random", random.Random(f"{seed} pauses")),
    ):
        yield


class _HttpClient:
    """As httpx2's. Its caller has a `name`, and a link each way: `calls` and `answers`."""

    def __init__(self, caller):
        self._caller, self._world, self._open = caller, caller.world, None

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        pass

    async def post(self, url, content, timeout):
        base, _, path = url.partition("/sliceq/v1/")
        link = self._caller.answers
        call = self._open = asyncio.get_running_loop().create_future()
        for delay in self._caller.calls.delays():
            back = [(each, link.dice.random() < _STRAY) for each in link.delays()]
            self._world.spawn(self._travel(call, self._world.replicas[base], path, content, delay, back))
        if (answer := await call) is None:
            raise httpx2.ReadError("the connection was lost")
        return httpx2.Response(answer[0], content=answer[1])

    async def _travel(self, call, replica, path, content, delay, back):
        await asyncio.sleep(delay)
        answer = await replica.answer(path, content)
        for delay, strays in back:
            self._world.after(delay, self._arrive, call, answer, strays)

    def _arrive(self, call, answer, strays):
        if (call is self._open or strays) and not self._open.done():
            self._world.weather.counts["stray answer"] += call is not self._open
            self._open.set_result(answer)
