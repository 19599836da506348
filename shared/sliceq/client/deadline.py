"""A limit on a whole call. HTTP's own timeouts are for each read and each try, and leave out name look-ups."""

import math
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


def within(seconds: float, read: Callable[[], T]) -> T:
    """Raises `TimeoutError`, and leaves the read to end by itself: an executor's thread would hold up the exit."""
    if math.isinf(seconds):
        return read()
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(read())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome.result(seconds)
