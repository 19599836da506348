"""Reads the chips every few seconds, for their health and their use."""

import asyncio
import time
from collections.abc import Callable
from typing import NamedTuple

from sliceq.hosts.relay import Use
from sliceq_agent import threads
from sliceq_agent.faults import Faults
from sliceq_agent.host import Host
from sliceq_agent.keeping.processes import Tree
from sliceq_agent.keeping.talk import Note
from sliceq_agent.kept import Kept
from sliceq_agent.nvml import Gpus, Reading
from sliceq_agent.use import Meter

_HUNG_SECONDS = 60


class _Sample(NamedTuple):
    readings: list[Reading]
    xids: list[tuple[int, int]]
    tree: Tree | None


class Sampler:
    def __init__(self, host: Host, gpus: Gpus, faults: Faults, seconds: float, changed: Callable[[], None]) -> None:
        self._host, self._gpus, self._faults, self._seconds, self._changed = host, gpus, faults, seconds, changed
        self.meters: dict[str, Meter] = {}
        self.problem: str | None = None
        self.has_run = asyncio.Event()

    def use_of(self, work: str) -> Use:
        return self.meters[work].use if work in self.meters else Use()

    async def run(self) -> None:
        while True:
            began, running = time.monotonic(), [kept for kept in self._host.kept.values() if kept.keeper]
            reading = threads.call(self._sample, any(kept.record.is_cpu for kept in running))
            if not (await asyncio.wait([reading], timeout=_HUNG_SECONDS))[0]:
                self.problem = f"its GPUs' driver or its /proc has not answered for {_HUNG_SECONDS}s"
                self.has_run.set()
                self._changed()
            sample, self.problem = await reading, None
            self._faults.take(sample.readings, sample.xids, self._foreign(sample, began))
            self.meters = {kept.record.id: self._meter(kept, sample) for kept in running}
            self.has_run.set()
            self._changed()
            await asyncio.sleep(self._seconds)

    def _sample(self, has_cpu_work: bool) -> _Sample:
        readings, xids = self._gpus.read()
        needs_tree = has_cpu_work or any(reading.memory_by_process for reading in readings)
        return _Sample(readings, xids, Tree() if needs_tree else None)

    def _foreign(self, sample: _Sample, began: float) -> dict[int, list[int]]:
        """On a chip that work holds, only a process that is seen to be no job's counts."""
        if (tree := sample.tree) is None:
            return {}
        kept = self._host.kept.values()
        ours = {pid for each in kept if each.keeper for pid in tree.below(each.keeper)}
        holders = {chip: each for each in kept if not each.record.is_cpu for chip in each.record.chips}
        foreign = {}
        for chip, reading in enumerate(sample.readings):
            if self._host.released_at.get(chip, 0) >= began or (chip in holders and not holders[chip].keeper):
                continue
            pids = reading.memory_by_process
            foreign[chip] = [pid for pid in pids if chip not in holders or (pid in tree and pid not in ours)]
        return foreign

    def _meter(self, kept: Kept, sample: _Sample) -> Meter:
        now, record = time.monotonic(), kept.record
        meter = self.meters.get(record.id) or Meter(now)
        if record.is_cpu and sample.tree and kept.keeper:
            tree, keeper = sample.tree, kept.keeper
            meter.read_cores(record.chips, tree.cpu_seconds_below(keeper), tree.memory_below(keeper), now)
        else:
            meter.read_gpus(record.chips, sample.readings, now)
        if work := self._host.ordered.get(record.id):
            if warning := meter.warning(work):
                kept.tell(Note(text=warning))
            kept.is_idle = meter.is_idle(work)
        return meter
