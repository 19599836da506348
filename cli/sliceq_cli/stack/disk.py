"""Kafka stops when its disk is full, and cannot write why."""

import shutil
from pathlib import Path

from sliceq.model.limits import MIB


def full_disk(data: Path) -> str | None:
    if shutil.disk_usage(data).free >= MIB:
        return None
    return f"the disk of {data} is full; free some space, and nothing that was acknowledged is lost"
