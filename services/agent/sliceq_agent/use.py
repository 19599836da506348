"""What one work does with its chips, and whether that is nothing."""

from collections.abc import Sequence

from sliceq.hosts.messages import Work
from sliceq.hosts.relay import ChipUse, Use
from sliceq_agent.nvml import Reading

_BUSY_CORES = 0.02
"""Below this, processes are only waking up to look around."""


class Meter:
    def __init__(self, now: float) -> None:
        self.use = Use()
        self._busy_at = self._read_at = now
        self._cpu_seconds: float | None = None
        self._warned_at: float | None = None

    def read_gpus(self, chips: Sequence[int], readings: Sequence[Reading], now: float) -> None:
        def use_of(chip: int) -> ChipUse:
            if chip >= len(readings) or readings[chip].is_lost:
                return ChipUse(chip=chip)
            reading = readings[chip]
            return ChipUse(
                chip=chip, utilization=reading.utilization, memory_bytes=sum(reading.memory_by_process.values())
            )

        uses = tuple(map(use_of, chips))
        self._take(uses, any(use.utilization != 0 for use in uses), now)  # what cannot be measured is never idle

    def read_cores(self, chips: Sequence[int], cpu_seconds: float, memory_bytes: int, now: float) -> None:
        """Its processes move among its cores, so each core is given an equal part."""
        before, self._cpu_seconds = self._cpu_seconds, cpu_seconds
        cores = None if before is None or now <= self._read_at else max(0, cpu_seconds - before) / (now - self._read_at)
        each = None if cores is None else round(min(1, cores / len(chips)), 3)
        uses = tuple(ChipUse(chip=chip, utilization=each, memory_bytes=memory_bytes // len(chips)) for chip in chips)
        self._take(uses, cores is None or cores >= _BUSY_CORES, now)

    def _take(self, chips: tuple[ChipUse, ...], is_busy: bool, now: float) -> None:
        if is_busy:
            self._busy_at, self._warned_at = now, None
        self._read_at, self.use = now, Use(chips=chips, idle_seconds=round(now - self._busy_at, 3))

    def warning(self, work: Work) -> str | None:
        """Gives one for each spell of idleness."""
        if work.idle_seconds is None or self.use.idle_seconds < work.idle_seconds or self._warned_at is not None:
            return None
        self._warned_at = self._read_at
        return (
            f"its chips have done nothing for {work.idle_seconds:g}s; "
            f"it will be ended unless it uses them within {work.notice_seconds:g}s"
        )

    def is_idle(self, work: Work) -> bool:
        if work.idle_seconds is None or self._warned_at is None:
            return False
        return self._read_at - self._warned_at >= work.notice_seconds
