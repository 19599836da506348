"""Removes what is kept of old work, and the oldest logs when all of them together are too large."""

import asyncio
import contextlib
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from sliceq_agent import store, threads
from sliceq_agent.host import Host
from sliceq_agent.keeping.capped_log import pieces_of
from sliceq_agent.store import Files

_DEFAULT_SECONDS = 30 * 24 * 3600
_LONGEST_PAUSE = 3600
_SLACK = 0.1
"""Of the limit. So much is left free, and the next look comes when that is used."""


class _Stored(NamedTuple):
    written: float
    files: Files
    log_bytes: int


class Retention:
    def __init__(self, host: Host, most_bytes: int) -> None:
        self._host, self._most_bytes = host, most_bytes
        self._new_bytes, self._is_due = 0, asyncio.Event()
        host.on_gone = self._count

    def _count(self, files: Files) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._new_bytes += sum(_bytes(piece.stat()) for _, piece in pieces_of(files.log))
        if self._new_bytes > self._most_bytes * _SLACK:
            self._is_due.set()

    async def run(self) -> None:
        await self._host.has_orders.wait()
        while orders := self._host.orders:
            seconds = _DEFAULT_SECONDS if orders.log_retention_seconds is None else orders.log_retention_seconds
            self._new_bytes = 0
            self._is_due.clear()
            await self._sweep(time.time() - seconds)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._is_due.wait(), min(_LONGEST_PAUSE, max(0.1, seconds / 10)))

    async def _sweep(self, expired_before: float) -> None:
        """Only the looking is done in a thread, so that nothing is removed from under a start."""
        ordered = {Files.of(work.name, work.uid, work.id) for work in self._host.ordered.values()}
        expired, with_logs = await threads.call(_survey, lambda each: each.written < expired_before)
        in_use = ordered | {kept.files for kept in self._host.kept.values()}
        for each in expired:
            if each.files not in in_use:
                _remove(each.files)
                await asyncio.sleep(0)
        excess = sum(each.log_bytes for each in with_logs) - self._most_bytes * (1 - _SLACK)
        for each in sorted(with_logs):
            if excess > 0 and not each.files.socket.exists():
                _remove_log(each.files)
                excess -= each.log_bytes
                await asyncio.sleep(0)


def _survey(is_expired: Callable[[_Stored], bool]) -> tuple[list[_Stored], list[_Stored]]:
    expired, with_logs = [], []
    with os.scandir(store.WORK) as requests:
        for request in requests:
            for each in _stored_in(Path(request.path)):
                if is_expired(each) and not each.files.socket.exists():
                    expired.append(each)
                elif each.log_bytes:
                    with_logs.append(each)
    return expired, with_logs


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
