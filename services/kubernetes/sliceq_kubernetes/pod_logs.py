"""Cursors for a pod's log. They go by its lines' times, since a kubelet drops the start of a long log."""

import re
from collections.abc import AsyncIterable, AsyncIterator
from datetime import datetime

from sliceq.hosts.relay import MAX_PAYLOAD

_STAMP = re.compile(r"([0-9-]{10}T[0-9:]{8})\.([0-9]{9})(Z|[+-][0-9:]{5}) ")
"""As a kubelet writes it, in its Node's time zone."""


async def pieces_after(after: str | None, lines: AsyncIterable[str]) -> AsyncIterator[tuple[str, bytes]]:
    """Each piece comes with its cursor: its line's time, and how many pieces have had that time."""
    cursor = re.fullmatch(r"([0-9]{1,20})-([0-9]{1,18})", after or "")
    seen = (int(cursor[1]), int(cursor[2])) if cursor else None
    time = count = 0
    async for line in lines:
        if stamp := _STAMP.match(line):  # what follows a carriage return has none
            nanoseconds = int(datetime.fromisoformat(stamp[1] + stamp[3]).timestamp()) * 10**9 + int(stamp[2])
            if nanoseconds != time:
                time, count = nanoseconds, 0
            line = line[stamp.end() :]
        text = line.encode()
        for start in range(0, len(text), MAX_PAYLOAD):
            count += 1
            if seen is None or (time, count) > seen:
                seen = None
                yield f"{time}-{count}", text[start : start + MAX_PAYLOAD]
