"""The names under which this data folder has served. sliceq asks for a log by the name that its host had then."""

import contextlib
from pathlib import Path

from sliceq_agent import store
from sliceq_agent.keeping.talk import write_whole

_FILE = Path("names")
_MOST = 30
"""They go in one header."""


def former_names(host: str) -> list[str]:
    """Also records this one."""
    known = store.load(_FILE, list[str]) or []
    former = [name for name in known if name != host][-_MOST:]
    if known[-1:] != [host]:
        with contextlib.suppress(OSError):
            write_whole(_FILE, [*former, host])
    return former
