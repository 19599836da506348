"""From an order to a keeper."""

import os
import secrets
import socket
from collections.abc import Callable
from pathlib import Path

from sliceq.agents.messages import Job, Orders, Work
from sliceq_agent import discovery, shares
from sliceq_agent.keeping.accounts import trying_to
from sliceq_agent.keeping.cgroups import Cgroup
from sliceq_agent.keeping.processes import MARK
from sliceq_agent.keeping.talk import Deadlines, Keep, Who, write_whole
from sliceq_agent.kept import Kept
from sliceq_agent.nvml import Gpus
from sliceq_agent.settings import Settings
from sliceq_agent.store import Files, Record
from sliceq_agent.zygote import Zygote

_MEMORY_FOR_JOBS = 0.95


class Starter:
    def __init__(self, settings: Settings, gpus: Gpus, parent: Cgroup | None, zygote: Zygote) -> None:
        self._settings, self._gpus, self._parent, self._zygote = settings, gpus, parent, zygote
        self._way_to_sliceq = {"SLICEQ_URL": settings.urls[0]}
        if settings.tls_ca:
            self._way_to_sliceq["SLICEQ_TLS_CA"] = str(settings.tls_ca)
        # Not `tempfile`'s choice: with a full /tmp it falls back on the agent's data, which no job can read.
        self.scripts = str(Path("/", os.environ.get("TMPDIR") or "/tmp"))
        self.cores = discovery.cores()
        self.memory_bytes = settings.memory_bytes or int(discovery.memory_bytes() * _MEMORY_FOR_JOBS)

    def start(self, work: Work, orders: Orders, deadlines: Deadlines, changed: Callable[[], None]) -> Kept:
        """Raises `Cannot`, with nothing started, for a fault of the host's."""
        files, record = Files.of(work.name, work.uid, work.id), self._record(work, orders.seq)
        with trying_to("write to the agent's data", is_hosts=True):
            files.record.parent.mkdir(exist_ok=True)
            write_whole(files.record, record)
        # Made here, so that from now on a connection to it fails only if there is no keeper, and never will be.
        with (
            trying_to("start a keeper", is_hosts=True),
            socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener,
        ):
            files.socket.unlink(missing_ok=True)
            listener.bind(str(files.socket))
            listener.listen()
            kept = Kept(record, changed, deadlines)
            self._zygote.hand(self._keep(work, orders, deadlines, record, files), listener)
        kept.give_up_after(self._settings.start_seconds, self._zygote.kill)
        return kept

    def _record(self, work: Work, seq: int) -> Record:
        job, label = work.job or Job(), f"sliceq-{secrets.token_hex(8)}"
        return Record(
            id=work.id,
            name=work.name,
            uid=work.uid,
            attempt=work.attempt,
            rank=work.rank,
            chips=work.chips,
            is_cpu=work.is_cpu,
            seq=seq,
            label=label,
            cgroup=self._parent and self._parent.child(label),
            script_folder=f"{self.scripts}/sliceq-{secrets.token_hex(8)}",
            account=work.account or self._settings.user,
            workdir=job.workdir,
            output=job.output,
            error=job.error,
        )

    def _keep(self, work: Work, orders: Orders, deadlines: Deadlines, record: Record, files: Files) -> Keep:
        closes_devices = self._parent is not None and "devices" in self._parent.folders
        gpus = self._gpus.found or []
        for_gpus = shares.gpu_variables(work, gpus, closes_devices, self._gpus.some_are_lost)
        return Keep(
            work=work,
            who=Who(name=record.account, allow_root=self._settings.allow_root),
            variables={**self._way_to_sliceq, **work.variables, **for_gpus, MARK: record.label},
            deadlines=deadlines,
            share=shares.share_of(work, orders, shares.Hardware(self.cores, self.memory_bytes, gpus)),
            cgroup=record.cgroup,
            log=str(files.log),
            log_bytes=self._settings.log_bytes,
            ending=str(files.ending),
            script_folder=record.script_folder,
            seconds_to_die=self._settings.seconds_to_die,
        )
