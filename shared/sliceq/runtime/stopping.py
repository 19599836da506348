"""Whether this process has been told to stop, for whatever would otherwise keep it waiting."""

import asyncio
from collections.abc import Coroutine
from typing import Any

STOPPING = asyncio.Event()


async def wait_unless_stopping(work: Coroutine[Any, Any, object], seconds: float) -> None:
    """Until it is done, the time is over, or the process begins to stop."""
    tasks = [asyncio.create_task(work), asyncio.create_task(STOPPING.wait())]
    try:
        done, _ = await asyncio.wait(tasks, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            task.result()
    finally:
        for task in tasks:
            task.cancel()
