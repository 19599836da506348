"""What this machine has."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from sliceq.model import limits
from sliceq_agent import nvml

_MODEL = re.compile(r"\b(?:rtx ?(?:pro ?)?|gtx ?)?[a-z]{0,2}\d+[a-z]{0,2}\b")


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
