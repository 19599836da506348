"""An event loop that never waits: when nothing is ready, its time jumps to the next timer."""

import asyncio
import selectors
from contextlib import contextmanager
from unittest.mock import patch

_EPOCH = 1_800_000_000
_TURN_SECONDS = 1e-6
"""Each turn takes a moment, or code that waits for a rounding error to pass would spin."""


class _Selector(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout=None):
        ready = super().select(0)
        self.now += _TURN_SECONDS if ready else max(timeout, _TURN_SECONDS)
        return ready


class _Loop(asyncio.SelectorEventLoop):
    def add_signal_handler(self, *_):
        """Each agent would take this process's SIGTERM."""


@contextmanager
def virtual_time():
    """Gives a runner. Meanwhile the whole process has its time."""
    clock = _Selector()
    with (
        patch.multiple(
            "time",
            monotonic=lambda: clock.now,
            time=lambda: _EPOCH + clock.now,
            time_ns=lambda: _EPOCH * 10**9 + int(clock.now * 1e9),
        ),
        asyncio.Runner(loop_factory=lambda: _Loop(clock)) as runner,
    ):
        yield runner
