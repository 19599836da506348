"""How many streams of `logs`, `use` and `exec` one caller may hold, in status, an agent or a controller."""

import resource
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from sliceq.model.errors import Code, Refused

STREAMS_ON_A_HOST = 2048
"""For each caller. Twice the 1,024 tasks that an `srun` may have on a host."""

_FILES_FOR_A_STREAM = 2
_PART_OF_THE_FILES = 0.8
"""The rest are for the process's other work."""


def room_for_streams() -> int:
    """By this process's limit on open files."""
    return int(resource.getrlimit(resource.RLIMIT_NOFILE)[0] * _PART_OF_THE_FILES) // _FILES_FOR_A_STREAM


class StreamLimit:
    """A caller gets `each` at most, and no more than it leaves free. So it never takes the last of the room."""

    def __init__(self, each: int, room: int) -> None:
        self._each, self._free = each, room
        self._held: Counter[str] = Counter()

    @contextmanager
    def holding(self, caller: str) -> Iterator[None]:
        if (held := self._held[caller]) >= min(self._each, self._free):
            problem = f"you have {held:,} streams of logs and exec open, and there is no room for more; close some"
            raise Refused(Code.RESOURCE_EXHAUSTED, problem)
        self._held[caller] += 1
        self._free -= 1
        try:
            yield
        finally:
            self._held[caller] -= 1
            self._free += 1
            if not self._held[caller]:
                del self._held[caller]
