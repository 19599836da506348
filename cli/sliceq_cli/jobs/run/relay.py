"""Passes on what a host prints."""

import contextlib
import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

_LONGEST_LINE = 65536
_LINE = re.compile(rb"[^\r\n]*(?:\r?\n|\r)")  # a progress bar ends its lines with \r
_one_line_at_a_time = {1: threading.Lock(), 2: threading.Lock()}


def in_thread(work: Callable[..., None], *arguments: Any) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread


def chunks(source: IO[bytes]) -> Iterator[bytes]:
    with source:
        yield from iter(lambda: os.read(source.fileno(), _LONGEST_LINE), b"")


class Lines:
    """Cuts output into lines as it comes. Each has an ending. A very long one comes in parts."""

    def __init__(self) -> None:
        self._rest = b""

    def after(self, chunk: bytes) -> list[bytes]:
        data = self._rest + chunk
        end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        self._rest = data[end:]
        return _LINE.findall(data[:end]) + (self.rest() if len(self._rest) > _LONGEST_LINE else [])

    def rest(self) -> list[bytes]:
        rest, self._rest = self._rest, b""
        return [rest + b"\n"] if rest else []


def lines(data: Iterable[bytes]) -> Iterator[bytes]:
    cutter = Lines()
    for chunk in data:
        yield from cutter.after(chunk)
    yield from cutter.rest()


def write(descriptor: int, data: bytes) -> None:
    with _one_line_at_a_time[descriptor]:
        while data:
            data = data[os.write(descriptor, data) :]


def pass_on_output(source: IO[bytes], mark: bytes) -> None:
    """If our reader goes, as `head` does, the command finds its own output closed."""
    with source, contextlib.suppress(OSError):
        for line in lines(chunks(source)):
            write(1, mark + line)
