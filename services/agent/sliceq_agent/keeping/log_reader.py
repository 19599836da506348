"""Sends one log as the frames of a stream."""

import contextlib
import hashlib
import os
import re
import socket
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import msgspec

from sliceq.hosts.relay import MAX_PAYLOAD, Channel, Exit, frame
from sliceq_agent.keeping import accounts, exec_session, output_files, processes, stream_slots
from sliceq_agent.keeping.accounts import Cannot
from sliceq_agent.keeping.capped_log import pieces_of
from sliceq_agent.keeping.ipc import Read

_POLL_SECONDS = 0.1

_Pieces = list[tuple[int, int]]
"""Where in the whole each begins, and its descriptor."""


class _Log(NamedTuple):
    id: str
    """Tells it from any other, in a cursor."""
    open_pieces: Callable[[], _Pieces]
    first: int = 0
    """The first byte that this reader may have."""


def run(read: Read, stream: socket.socket) -> None:
    processes.call_self("sliceq-logs")
    stream.setblocking(True)
    try:
        stream_slots.take(read.caller)
        with contextlib.suppress(ConnectionError):
            _send(read, stream, _users_file(read) if read.who else _own_log(Path(read.path)))
    except Cannot as error:
        exec_session.refuse(stream, error)


def _users_file(read: Read) -> _Log:
    assert read.who
    account = accounts.look_up(read.who)
    accounts.become(account)
    if read.workdir is None:
        accounts.enter_folder(account, None)
    path = Path(read.workdir or Path.cwd(), read.path)
    descriptor, first = output_files.open_for_logs(path, read.opened, account, read.for_owner)
    return _Log(_digest(output_files.id_of(descriptor)), lambda: [(0, os.dup(descriptor))], first)


def _own_log(log: Path) -> _Log:
    return _Log(_digest(str(log)), lambda: _own_pieces(log))


def _digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value)).hexdigest()[:16]


def _own_pieces(log: Path) -> _Pieces:
    pieces = []
    for start, piece in pieces_of(log):
        with contextlib.suppress(FileNotFoundError):
            pieces.append((start, os.open(piece, os.O_RDONLY)))
    return pieces


def _send(read: Read, stream: socket.socket, log: _Log) -> None:
    def send(data: bytes, end: int) -> int:
        stream.send(frame(Channel.CURSOR, f"{log.id}-{end}".encode()))
        stream.send(frame(Channel.STDOUT, data))
        return end

    pieces, is_last_round = log.open_pieces(), not read.follow
    position = send(b"", max(log.first, _start(read, log.id, pieces)))
    while True:
        for start, descriptor in pieces:
            end = start + os.fstat(descriptor).st_size
            if start > position:
                position = send(b"\nsliceq: %d bytes of this log were dropped\n" % (start - position), start)
            elif read.who and end < position:  # it was emptied, as by `echo > /dev/stdout`
                position = log.first if log.first <= end else 0
            while position < end and (data := os.pread(descriptor, MAX_PAYLOAD, position - start)):
                position = send(data, position + len(data))
            os.close(descriptor)
        if is_last_round:
            stream.send(frame(Channel.EXIT, msgspec.json.encode(Exit(exit_code=0))))
            return
        is_last_round = bool(processes.readable([stream], _POLL_SECONDS))
        pieces = log.open_pieces()


def _start(read: Read, log_id: str, pieces: _Pieces) -> int:
    if read.after is not None:
        cursor = re.fullmatch(rf"{log_id}-([0-9]{{1,18}})", read.after)
        return int(cursor[1]) if cursor else 0
    return 0 if read.tail is None else _start_of_last_lines(pieces, read.tail)


def _start_of_last_lines(pieces: _Pieces, lines: int) -> int:
    is_at_end = True
    for start, descriptor in reversed(pieces):
        end = os.fstat(descriptor).st_size
        if not lines:
            return start + end
        while end > 0:
            begin = max(0, end - MAX_PAYLOAD)
            block = os.pread(descriptor, end - begin, begin)
            index = len(block) - is_at_end  # a newline at the very end begins no line
            while (index := block.rfind(b"\n", 0, index)) >= 0:
                lines -= 1
                if not lines:
                    return start + begin + index + 1
            end, is_at_end = begin, False
    return 0
