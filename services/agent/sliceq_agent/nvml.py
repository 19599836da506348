"""NVIDIA's GPUs, through NVML. Any of its calls can block for long."""

import contextlib
import ctypes
import importlib
import time
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

_LIBRARY = "libnvidia-ml.so.1"
_MAJOR = 195
"""Of /dev/nvidiaN, in the kernel's list of devices."""
_RECENT_SECONDS = 5
_MASK_WORDS = 64
"""Of 64 cores each."""


class Gpu(NamedTuple):
    """A chip's number is its place in NVML's order, which is that of the PCI bus."""

    name: str = ""
    uuid: str | None = None
    device: tuple[int, int] | None = None
    handle: Any = None
    """None if it could not be reached."""
    near_cores: frozenset[int] = frozenset()
    """Those of the socket that it is wired to."""
    memory_bytes: int | None = None


class Reading(NamedTuple):
    is_lost: bool = False
    utilization: float | None = None
    memory_by_process: dict[int, int] = {}
    utilization_by_process: dict[int, float] | None = None
    """Read only while several processes use it. None where the GPU cannot say."""
    uncorrected_errors: int = 0
    remapping_has_failed: bool = False


class Gpus:
    """Those that NVML has shown. Chips keep their numbers even if one is lost later."""

    def __init__(self, uses_nvml: bool) -> None:
        self.found: list[Gpu] | None = [] if uses_nvml and _is_installed() else None
        self.some_are_lost = False
        self._xids: _Xids | None = None

    def read(self) -> tuple[list[Reading], list[tuple[int, int]]]:
        if self.found == [] and (found := find_gpus()):  # the driver may be loaded after the agent
            self.found, self._xids = found, _Xids(found)
        readings = [_read(gpu) for gpu in self.found or ()]
        self.some_are_lost = any(reading.is_lost for reading in readings)
        return readings, list(self._xids.take()) if self._xids else []


@cache
def _nvml() -> Any:
    return importlib.import_module("pynvml")


def _optional(call: Callable[..., Any], *arguments: Any) -> Any:
    """None for what this GPU or driver cannot say."""
    try:
        return call(*arguments)
    except _nvml().NVMLError_GpuIsLost:
        raise
    except _nvml().NVMLError:
        return None


def _is_installed() -> bool:
    try:
        ctypes.CDLL(_LIBRARY)
    except OSError:
        return False
    return True


def find_gpus() -> list[Gpu]:
    if not _is_installed():
        return []
    try:
        _nvml().nvmlInit()
        return [_gpu(index) for index in range(_nvml().nvmlDeviceGetCount())]
    except _nvml().NVMLError:
        return []


def _gpu(index: int) -> Gpu:
    nvml = _nvml()
    try:
        handle = nvml.nvmlDeviceGetHandleByIndex(index)
        minor = _optional(nvml.nvmlDeviceGetMinorNumber, handle)
        device = None if minor is None else (_MAJOR, minor)
        name, uuid = nvml.nvmlDeviceGetName(handle), nvml.nvmlDeviceGetUUID(handle)
        memory = _optional(nvml.nvmlDeviceGetMemoryInfo, handle)
        return Gpu(name, uuid, device, handle, _near_cores(handle), memory.total if memory else None)
    except nvml.NVMLError:
        return Gpu()


def _near_cores(handle: Any) -> frozenset[int]:
    words = _optional(_nvml().nvmlDeviceGetCpuAffinity, handle, _MASK_WORDS) or ()
    return frozenset(64 * place + bit for place, word in enumerate(words) for bit in range(64) if word >> bit & 1)


def _read(gpu: Gpu) -> Reading:
    if gpu.handle is None:
        return Reading(is_lost=True)
    nvml = _nvml()
    try:
        rates = _optional(nvml.nvmlDeviceGetUtilizationRates, gpu.handle)
        running = _optional(nvml.nvmlDeviceGetComputeRunningProcesses, gpu.handle) or []
        by_process = _utilization_by_process(gpu) if len(running) > 1 else None
        uncorrected = nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, nvml.NVML_VOLATILE_ECC
        errors = _optional(nvml.nvmlDeviceGetTotalEccErrors, gpu.handle, *uncorrected)
        rows = _optional(nvml.nvmlDeviceGetRemappedRows, gpu.handle)
    except nvml.NVMLError_GpuIsLost:
        return Reading(is_lost=True)
    return Reading(
        utilization=None if rates is None else rates.gpu / 100,
        memory_by_process={process.pid: process.usedGpuMemory or 0 for process in running},
        utilization_by_process=by_process,
        uncorrected_errors=errors or 0,
        remapping_has_failed=bool(rows and rows[3]),
    )


def _utilization_by_process(gpu: Gpu) -> dict[int, float] | None:
    since = int((time.time() - _RECENT_SECONDS) * 1e6)
    samples = _optional(_nvml().nvmlDeviceGetProcessUtilization, gpu.handle, since)
    return {each.pid: each.smUtil / 100 for each in sorted(samples, key=lambda each: each.smUtil)} if samples else None


class _Xids:
    """NVML queues them from when this is made."""

    def __init__(self, gpus: list[Gpu]) -> None:
        nvml = _nvml()
        self._events = _optional(nvml.nvmlEventSetCreate)
        self._chips = {_address(gpu.handle): chip for chip, gpu in enumerate(gpus) if gpu.handle is not None}
        for chip in self._chips.values():
            with contextlib.suppress(nvml.NVMLError):  # not every GPU has them
                nvml.nvmlDeviceRegisterEvents(gpus[chip].handle, nvml.nvmlEventTypeXidCriticalError, self._events)

    def take(self, most: int = 1000) -> Iterator[tuple[int, int]]:
        """Each is a chip and an XID."""
        with contextlib.suppress(_nvml().NVMLError):  # a timeout, or a lost GPU, which `_read` shows too
            for _ in range(most):
                event = _nvml().nvmlEventSetWait(self._events, 0)
                if (chip := self._chips.get(_address(event.device))) is not None:
                    yield chip, event.eventData


def _address(handle: Any) -> int | None:
    return ctypes.cast(handle, ctypes.c_void_p).value
