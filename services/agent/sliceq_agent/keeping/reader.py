"""Sends one log as the frames of a stream."""

import contextlib
import os
import select
import socket
import stat
from collections.abc import Callable
from pathlib import Path

import msgspec

from sliceq.agents.relay import MAX_PAYLOAD, Channel, Exit, frame
from sliceq_agent.keeping import accounts, processes, session
from sliceq_agent.keeping.accounts import Cannot, shown, trying_to
from sliceq_agent.keeping.capped_log import pieces_of
from sliceq_agent.keeping.talk import Read

_POLL_SECONDS = 0.1

_Pieces = list[tuple[int, int]]
"""Where in the whole each begins, and its descriptor."""


def run(read: Read, stream: socket.socket) -> None:
    processes.call_self("sliceq-logs")
    stream.setblocking(True)
    try:
        with contextlib.suppress(ConnectionError):
            _send(read, stream, _users_file(read) if read.who else lambda: _own_pieces(Path(read.path)))
    except Cannot as error:
        session.refuse(stream, error)


def _users_file(read: Read) -> Callable[[], _Pieces]:
    assert read.who
    account = accounts.look_up(read.who)
    accounts.become(account)
    if not read.path.startswith("/"):
        accounts.enter_folder(account, read.workdir)
    with trying_to(f"read {shown(read.path)} as {account.pw_name}"):
        descriptor = os.open(read.path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        raise Cannot(f"its output went to {shown(read.path)}, which is no plain file")
    return lambda: [(0, os.dup(descriptor))]


def _own_pieces(log: Path) -> _Pieces:
    pieces = []
    for start, piece in pieces_of(log):
        with contextlib.suppress(FileNotFoundError):
            pieces.append((start, os.open(piece, os.O_RDONLY)))
    return pieces


def _send(read: Read, stream: socket.socket, open_pieces: Callable[[], _Pieces]) -> None:
    position, is_last_round = None, not read.follow
    while True:
        pieces = open_pieces()
        if position is None:
            position = 0 if read.tail is None else _start_of_last_lines(pieces, read.tail)
        for start, descriptor in pieces:
            if start > position:
                stream.send(
                    frame(Channel.STDOUT, b"\nsliceq: %d bytes of this log were dropped\n" % (start - position))
                )
                position = start
            end = start + os.fstat(descriptor).st_size
            while position < end and (data := os.pread(descriptor, MAX_PAYLOAD, position - start)):
                stream.send(frame(Channel.STDOUT, data))
                position += len(data)
            os.close(descriptor)
        if is_last_round:
            stream.send(frame(Channel.EXIT, msgspec.json.encode(Exit(exit_code=0))))
            return
        is_last_round = bool(select.select([stream], [], [], _POLL_SECONDS)[0])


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
