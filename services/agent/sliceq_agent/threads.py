"""For calls that a broken driver or file server can block for good."""

import asyncio
import concurrent.futures
import threading
from collections.abc import Callable
from typing import TypeVar

_Result = TypeVar("_Result")


def call(function: Callable[..., _Result], *arguments: object) -> asyncio.Future[_Result]:
    """Unlike `asyncio.to_thread`'s, this thread does not keep the process from ending."""
    result: concurrent.futures.Future[_Result] = concurrent.futures.Future()

    def run() -> None:
        if result.set_running_or_notify_cancel():
            try:
                result.set_result(function(*arguments))
            except Exception as error:
                result.set_exception(error)

    try:
        threading.Thread(target=run, daemon=True).start()
    except RuntimeError:  # the host has no process ids left, and its jobs would be lost with its agent
        run()
    return asyncio.wrap_future(result)
