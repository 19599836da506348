"""Where a job's output goes, and sliceq's own lines with it."""

import contextlib
import os
import select
import signal
from pathlib import Path

from sliceq.agents.messages import Job
from sliceq_agent.keeping import accounts, launching, processes
from sliceq_agent.keeping.accounts import Account, Cannot
from sliceq_agent.keeping.capped_log import CappedLog
from sliceq_agent.keeping.talk import Keep

_READ_BYTES = 1024 * 1024
_SECONDS_FOR_A_NOTE = 1


class JobLog:
    def __init__(self, keep: Keep) -> None:
        self._work, self._job = keep.work, keep.work.job or Job()
        self._capped = CappedLog(Path(keep.log), keep.log_bytes)
        self._ends_a_line = True
        self.pipe, self.inlet = os.pipe()
        os.set_blocking(self.pipe, False)

    def connect(self, account: Account) -> None:
        """In the job's process. Later attempts, and several hosts, add to a file that they may share."""
        is_alone = self._work.attempt <= 1 and self._work.variables.get("NNODES", "1") == "1"
        flags = os.O_TRUNC if is_alone and not self._job.append else 0
        output = launching.open_output(self._job.output, account, flags) if self._job.output else self.inlet
        error = launching.open_output(self._job.error, account, flags) if self._job.error else output
        os.dup2(output, 1)
        os.dup2(error, 2)

    def pump(self) -> None:
        with contextlib.suppress(BlockingIOError):
            data = os.read(self.pipe, _READ_BYTES)
            self._capped.write(data)
            self._ends_a_line = data.endswith(b"\n")

    def note(self, text: str, account: Account | None) -> None:
        """With no account, it goes to the agent's own file, as for a job that never ran."""
        self.pump()
        line, path = f"sliceq: {text}\n".encode(), self._job.error or self._job.output
        if not (path and account):
            self._capped.write(line if self._ends_a_line else b"\n" + line)
            self._ends_a_line = True
            return

        def append() -> None:
            with contextlib.suppress(Cannot, OSError):
                accounts.become(account)
                accounts.enter_folder(account, self._job.workdir)
                os.write(launching.open_output(path, account, os.O_NONBLOCK), line)

        with contextlib.suppress(OSError):
            done, running = os.pipe()
            writer = processes.fork(append, [running])
            os.close(running)
            if not select.select([done], [], [], _SECONDS_FOR_A_NOTE)[0]:  # a file server may hang
                os.kill(writer, signal.SIGKILL)
            os.close(done)
