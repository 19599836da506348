"""A limit on the calls that each caller has open, so that none can take all that a replica has."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from sliceq.model.errors import Code, Refused


class OpenCalls:
    """A job counts as its owner. With no tokens callers cannot be told apart, and none is counted."""

    def __init__(self, most: int, what: str, cure: str) -> None:
        self._most, self._what, self._cure = most, what, cure
        self._open: Counter[str] = Counter()

    @contextmanager
    def holding(self, name: str | None) -> Iterator[None]:
        if name is None:
            yield
            return
        if self._open[name] >= self._most:
            problem = f"{name} has {self._most:,} {self._what} open, the most for one caller"
            raise Refused(Code.RESOURCE_EXHAUSTED, f"{problem}; {self._cure}")
        self._open[name] += 1
        try:
            yield
        finally:
            self._open[name] -= 1
            if not self._open[name]:
                del self._open[name]
