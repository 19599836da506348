"""Counts the processes that serve each caller's `logs` and `exec` on this host.

Each holds a lock on one byte of a file, within its caller's range. The kernel frees it when the process ends, so the
count is right for sessions that have outlived their stream, or the agent.
"""

import contextlib
import fcntl
import hashlib
import os

from sliceq.hosts.stream_limit import STREAMS_ON_A_HOST
from sliceq_agent.keeping.accounts import Cannot, trying_to

FILE = "slots"


def take(caller: str) -> None:
    """For the rest of this process's life. It must still be in the agent's folder, as the agent's account."""
    first = int.from_bytes(hashlib.sha256(caller.encode()).digest()[:6]) * STREAMS_ON_A_HOST
    likely_free = os.getpid()
    with trying_to("count your streams"):
        file = os.open(FILE, os.O_WRONLY | os.O_CREAT, 0o600)
        for slot in range(likely_free, likely_free + STREAMS_ON_A_HOST):
            with contextlib.suppress(BlockingIOError, PermissionError):
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, first + slot % STREAMS_ON_A_HOST)
                return
    raise Cannot(
        f"you have {STREAMS_ON_A_HOST:,} streams of logs and exec here, with commands that wait to be resumed; end some"
    )
