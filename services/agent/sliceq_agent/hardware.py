"""What this machine has, and what part of it goes with some chips."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from sliceq.hosts.messages import Orders, Work
from sliceq.model import limits
from sliceq.model.machine_parts import memory_for_accelerators
from sliceq_agent import nvml
from sliceq_agent.keeping.cgroups import Share
from sliceq_agent.nvml import Gpu

_MODEL = re.compile(r"\b(?:rtx ?(?:pro ?)?|gtx ?)?[a-z]{0,2}\d+[a-z]{0,2}\b")
_FEWEST_PROCESSES = 4096
"""Enough for 1,024 tasks of `srun`, however small the job."""


class Machine(NamedTuple):
    pool: str
    """A name for its accelerators, such as h100; cpu if it has none."""
    accelerators: int
    cores: int

    @property
    def chips(self) -> int:
        """Of that pool."""
        return self.accelerators or self.cores


def this_machine() -> Machine:
    gpus = nvml.find_gpus()
    pool = pool_name(gpus[0].name) if gpus else "cpu"
    return Machine(pool, len(gpus), min(len(cores()), limits.CORES_PER_HOST))


def pool_name(product: str) -> str:
    """`NVIDIA H100 80GB HBM3` gives h100."""
    model = _MODEL.search(product.lower())
    if not model:
        return "gpu"
    name = model[0].replace(" ", "")
    return name if name[0].isalpha() else f"gpu{name}"


def cores() -> list[int]:
    """Those that this process may use. Threads of one physical core are neighbours, and so are a socket's."""
    return sorted(os.sched_getaffinity(0), key=lambda core: (*_place_of(core), core))


def _place_of(core: int) -> tuple[int, ...]:
    topology = Path(f"/sys/devices/system/cpu/cpu{core}/topology")
    try:
        return tuple(int((topology / name).read_text()) for name in ("physical_package_id", "core_id"))
    except OSError:
        return 0, 0


def process_ids() -> int:
    return min(int(Path("/proc/sys/kernel", name).read_text()) for name in ("pid_max", "threads-max"))


def memory_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


class Hardware(NamedTuple):
    cores: Sequence[int]
    memory_bytes: int
    gpus: Sequence[Gpu]
    processes: int
    """The most that one account may have, with threads."""


def share_of(work: Work, orders: Orders, hardware: Hardware) -> Share:
    """A `cpu` pool has the first cores, and accelerators share the rest. A fleet may claim too many cores."""
    cores = hardware.cores
    rest = cores[orders.cores :]
    for_accelerators = memory_for_accelerators(len(cores), orders.cores, orders.accelerators)
    if work.is_cpu:
        own = {cores[chip % len(cores)] for chip in work.chips}
        part = (1 - for_accelerators) * len(work.chips) / max(orders.cores, len(work.chips))
    else:
        rest = rest or cores
        count = max(orders.accelerators, max(work.chips) + 1)
        bounds = [(chip * len(rest) // count, (chip + 1) * len(rest) // count) for chip in work.chips]
        own = {core for first, end in bounds for core in rest[first : max(end, first + 1)]}
        part = (for_accelerators or 1) * len(work.chips) / count
    part = part or len(own) / len(cores)
    others = [gpu for chip, gpu in enumerate(hardware.gpus) if work.is_cpu or chip not in work.chips]
    return Share(
        cores=tuple(sorted(own)),
        memory_bytes=int(hardware.memory_bytes * part),
        processes=min(hardware.processes, max(_FEWEST_PROCESSES, int(hardware.processes * part))),
        closed_devices=tuple(gpu.device for gpu in others if gpu.device),
    )


def gpu_variables(work: Work, gpus: Sequence[Gpu], others_are_closed: bool, some_are_lost: bool) -> dict[str, str]:
    """CUDA numbers only the GPUs that it can open, so the grant's numbers hold only while it can open all."""
    if work.is_cpu or not gpus or max(work.chips) >= len(gpus):
        return {}
    if others_are_closed and all(gpu.device for gpu in gpus):
        return {"CUDA_VISIBLE_DEVICES": ",".join(map(str, range(len(work.chips))))}
    if others_are_closed or some_are_lost:
        return {"CUDA_VISIBLE_DEVICES": ",".join(gpus[chip].uuid or "" for chip in work.chips)}
    return {}
