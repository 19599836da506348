"""Passes on what a host prints."""

import contextlib
import os
import re
import threading
from collections.abc import Iterable, Iterator
from typing import IO

_LONGEST_LINE = 65536
_LINE = re.compile(rb"[^\r\n]*(?:\r?\n|\r)")  # a progress bar ends its lines with \r
_one_line_at_a_time = {1: threading.Lock(), 2: threading.Lock()}


def chunks(source: IO[bytes]) -> Iterator[bytes]:
    with source:
        yield from iter(lambda: os.read(source.fileno(), _LONGEST_LINE), b"")


def lines(data: Iterable[bytes]) -> Iterator[bytes]:
    """Each has an ending. A very long one comes in parts."""
    rest = b""
    for chunk in data:
        rest += chunk
        end = max(rest.rfind(b"\n"), rest.rfind(b"\r")) + 1
        yield from _LINE.findall(rest[:end])
        rest = rest[end:]
        if len(rest) > _LONGEST_LINE:
            yield rest + b"\n"
            rest = b""
    if rest:
        yield rest + b"\n"


def write(descriptor: int, data: bytes) -> None:
    with _one_line_at_a_time[descriptor]:
        while data:
            data = data[os.write(descriptor, data) :]


def pass_on_output(source: IO[bytes], mark: bytes) -> None:
    """If our reader goes, as `head` does, the command finds its own output closed."""
    with source, contextlib.suppress(OSError):
        for line in lines(chunks(source)):
            write(1, mark + line)
