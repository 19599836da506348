"""Removes what is kept of old work, and the oldest logs when all of them together are too large."""

import asyncio
import contextlib
import heapq
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from sliceq_agent import store, threads
from sliceq_agent.host import Host
from sliceq_agent.keeping.capped_log import pieces_of
from sliceq_agent.store import Files

_DEFAULT_SECONDS = 30 * 24 * 3600
_LONGEST_PAUSE = 3600
_AT_ONCE = 20_000
"""Bounds the memory that a sweep takes."""
_SLACK = 0.1
"""Of the limit. So much is left free, and the next look comes when that is used."""


class _Stored(NamedTuple):
    written: float
    files: Files
    log_bytes: int


class _Survey(NamedTuple):
    expired: list[Files]
    oldest_logs: list[_Stored]
    log_bytes: int


class Retention:
    def __init__(self, host: Host, most_bytes: int) -> None:
        self._host, self._most_bytes = host, most_bytes
        self._seconds: float | None = None
        self._new_bytes, self._is_due = 0, asyncio.Event()
        host.on_gone.append(self._count)

    def keep_for(self, seconds: float | None) -> None:
        if seconds is None:
            seconds = _DEFAULT_SECONDS
        if seconds != self._seconds:
            self._seconds = seconds
            self._is_due.set()

    def _count(self, files: Files) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._new_bytes += sum(_bytes(piece.stat()) for _, piece in pieces_of(files.log))
        if self._new_bytes > self._most_bytes * _SLACK:
            self._is_due.set()

    async def run(self) -> None:
        while True:
            pause = None if self._seconds is None else min(_LONGEST_PAUSE, max(0.1, self._seconds / 10))
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._is_due.wait(), pause)
            self._new_bytes = 0
            self._is_due.clear()
            if self._seconds is not None:
                await self._sweep(time.time() - self._seconds)

    async def _sweep(self, expired_before: float) -> None:
        """Only the looking is done in a thread, so that nothing is removed from under a start."""
        survey = await threads.call(_survey, expired_before)
        ordered = {Files.of(work.name, work.uid, work.id) for work in self._host.ordered.values()}
        for files in survey.expired:
            if files not in ordered:
                _remove(files)
                await asyncio.sleep(0)
        excess = survey.log_bytes - self._most_bytes * (1 - _SLACK)
        for each in survey.oldest_logs:
            if excess > 0:
                _remove_log(each.files)
                excess -= each.log_bytes
                await asyncio.sleep(0)
        if len(survey.expired) == _AT_ONCE or (excess > 0 and len(survey.oldest_logs) == _AT_ONCE):
            self._is_due.set()


def _survey(expired_before: float) -> _Survey:
    """Of work that is not gone, only the size counts."""
    expired: list[Files] = []
    log_bytes = 0

    def removable_logs() -> Iterator[_Stored]:
        nonlocal log_bytes
        with os.scandir(store.WORK) as requests:
            for each in (each for request in requests for each in _stored_in(Path(request.path))):
                is_gone = not each.files.socket.exists()
                if is_gone and each.written < expired_before:
                    if len(expired) < _AT_ONCE:
                        expired.append(each.files)
                elif each.log_bytes:
                    log_bytes += each.log_bytes
                    if is_gone:
                        yield each

    oldest = heapq.nsmallest(_AT_ONCE, removable_logs())
    return _Survey(expired, oldest, log_bytes)


def _stored_in(request: Path) -> Iterator[_Stored]:
    by_work: dict[str, tuple[float, int]] = {}
    for file in request.glob("*"):
        with contextlib.suppress(FileNotFoundError):
            work, status = file.name.partition(".")[0], file.stat()
            written, log_bytes = by_work.get(work, (0, 0))
            by_work[work] = max(written, status.st_mtime), log_bytes + _bytes(status) * (".log." in file.name)
    return (_Stored(written, Files(request.name, work), size) for work, (written, size) in by_work.items())


def _bytes(status: os.stat_result) -> int:
    return max(status.st_size, status.st_blocks * 512)


def _remove(files: Files) -> None:
    for file in files.record.parent.glob(f"{files.work}.*"):
        file.unlink(missing_ok=True)
    with contextlib.suppress(OSError):  # another attempt is there
        files.record.parent.rmdir()


def _remove_log(files: Files) -> None:
    for _, piece in pieces_of(files.log):
        piece.unlink(missing_ok=True)
    with contextlib.suppress(OSError):
        files.removed_log.touch()
