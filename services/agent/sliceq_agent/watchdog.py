"""Keeps keepers running. A job of the agent's own account can stop its keeper, and would then have no limit."""

import asyncio
import signal
import time

import structlog

from sliceq_agent import threads
from sliceq_agent.host import Host
from sliceq_agent.keeper_client import Kept
from sliceq_agent.keeping import processes
from sliceq_agent.keeping.ipc import Note

_SECONDS_BETWEEN_LOOKS = 0.5
_MOST_LOOKS = 6
"""A keeper that is found stopped so many times in a row gets no time to do its work."""


class Watchdog:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._found_stopped: dict[Kept, int] = {}

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
            before = time.monotonic() - _SECONDS_BETWEEN_LOOKS
            old_enough = [kept for kept in self._host.kept.values() if kept.began_at < before]
            stopped = await threads.call(_stopped_keepers, old_enough) if old_enough else {}
            self._found_stopped = {kept: self._found_stopped.get(kept, 0) + 1 for kept in stopped}
            for kept, keeper in stopped.items():
                if self._found_stopped[kept] >= _MOST_LOOKS:
                    structlog.get_logger().warning("work keeps stopping its keeper", name=kept.record.name)
                    kept.tell(Note(text="it is being killed, since it keeps stopping the process that watches over it"))
                    await threads.call(kept.kill_processes, keeper)
                processes.send([keeper], signal.SIGCONT)


def _stopped_keepers(all_kept: list[Kept]) -> dict[Kept, int]:
    keepers = {kept: kept.keeper or kept.forked or _find_keeper(kept) for kept in all_kept}
    return {
        kept: keeper
        for kept, keeper in keepers.items()
        if keeper and processes.is_stopped(keeper) and processes.is_keeper(keeper)
    }


def _find_keeper(kept: Kept) -> int | None:
    """One that has been stopped since before the agent's start has not said who it is."""
    tree = processes.Tree()
    return next(filter(None, map(tree.keeper_above, processes.marked(kept.record.label))), None)
