"""Fencing stops a deposed worker's writes to Kafka. This holds back what it would do anywhere else."""

import asyncio
import time

from sliceq.model.settings import SESSION_SECONDS


class Ownership:
    def __init__(self, wake_the_loop: asyncio.Event) -> None:
        self.needs_proof = False
        self.session_seconds: float = SESSION_SECONDS
        """The group's time-out, before which nobody replaces a worker that was merely paused."""
        self._wake_the_loop = wake_the_loop
        self._good_until = 0.0
        self._proved = asyncio.Event()

    def prove(self, commit_began: float) -> None:
        """A commit has succeeded, so nobody had fenced us when it began."""
        self._good_until, self.needs_proof = commit_began + self.session_seconds / 2, False
        self._proved.set()

    async def confirm(self) -> None:
        """Returns once a recent commit vouches for us. If that commit fails instead, the process exits."""
        while time.monotonic() >= self._good_until:
            self.needs_proof = True
            self._proved.clear()
            self._wake_the_loop.set()
            await self._proved.wait()
