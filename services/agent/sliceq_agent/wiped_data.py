"""Starts the agent afresh if its data folder is wiped under it. Its keepers then move to the new one."""

import asyncio
import os
import resource
import sys
from pathlib import Path

import structlog

from sliceq_agent import store
from sliceq_agent.keeping.talk import write_whole
from sliceq_agent.settings import Settings

_LOOK_SECONDS = 1


class WipedData:
    def __init__(self, settings: Settings) -> None:
        """Before the agent enters its folder, since its flags may name paths from here."""
        self._settings, self._began_in = settings, Path.cwd()

    async def run(self, agent: str) -> None:
        data, misses = self._began_in / self._settings.data, 0
        while misses < 2:  # whoever wipes it should have finished
            await asyncio.sleep(_LOOK_SECONDS)
            misses = 0 if os.access(data / store.ID, os.F_OK) or not data.parent.is_dir() else misses + 1
        structlog.get_logger().error("the data folder was wiped, so the agent starts afresh", data=str(data))
        data.mkdir(0o700, exist_ok=True)
        (data / store.INHERITED).touch()
        write_whole(data / store.ID, agent)
        os.chdir(self._began_in)
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (self._settings.open_files or most, most))
        os.execv(sys.executable, sys.orig_argv)
