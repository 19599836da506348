"""`--health PROGRAM`."""

import asyncio
import os
import signal
import subprocess
from collections.abc import Callable
from pathlib import Path

from sliceq.runtime.reaper import signal_group
from sliceq_agent.zygote import without_our_settings

_SHOWN_BYTES = 200


class HealthProgram:
    def __init__(self, program: Path | None, seconds: float, changed: Callable[[], None]) -> None:
        self._program, self._seconds, self._changed = program, seconds, changed
        self.problem: str | None = None
        self.has_run = asyncio.Event()

    async def run(self) -> None:
        while self._program:
            self.problem = await self._check(self._program)
            self.has_run.set()
            self._changed()
            await asyncio.sleep(self._seconds)
        self.has_run.set()

    async def _check(self, program: Path) -> str | None:
        """Its output goes to a file, since a pipe would stay open in whatever it leaves behind."""
        with os.fdopen(os.memfd_create("health"), "rb") as output:
            try:
                process = await asyncio.create_subprocess_exec(
                    program,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    cwd="/",
                    env=without_our_settings(),
                    start_new_session=True,
                )
            except OSError as error:
                return f"cannot run {program}: {error.strerror}"
            try:
                code = await asyncio.wait_for(process.wait(), self._seconds)
            except TimeoutError:
                return f"{program.name} did not end within {self._seconds:g}s"
            finally:
                signal_group(process.pid, signal.SIGKILL)
            output.seek(max(0, os.fstat(output.fileno()).st_size - _SHOWN_BYTES))
            lines = output.read().decode(errors="replace").strip().splitlines()
        if code == 0:
            return None
        return lines[-1] if lines else f"{program.name} ended with status {code}"
