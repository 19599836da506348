"""How a keeper moves to a new data folder, when its agent's was wiped or `--data` was changed.

Its usual socket is in the old folder. So it also listens under a name that belongs to no folder, which anyone on the
machine can call. Each end therefore checks that the other has its own account.
"""

import contextlib
import os
import shutil
import socket
import struct
from pathlib import Path

from msgspec.structs import replace

from sliceq_agent.keeping import ipc
from sliceq_agent.keeping.ipc import Home, Move, Moved

SECONDS_TO_ANSWER = 5

_CREDENTIALS = struct.Struct("iII")
"""A process, its user and its group."""


def is_own_account(connection: socket.socket) -> bool:
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return bool(_CREDENTIALS.unpack(credentials)[1] == os.geteuid())


def _listen(address: str) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    listener.bind(address)
    listener.listen()
    return listener


class Mover:
    def __init__(self, home: Home) -> None:
        self._home = home
        self.listener = _listen(f"\0{home.address}")

    def answer(self, has_agent: bool) -> socket.socket | None:
        """If it has moved, this gives the socket on which its new agent will call."""
        with contextlib.suppress(OSError, EOFError), self.listener.accept()[0] as caller:
            if is_own_account(caller) and not has_agent:
                caller.settimeout(SECONDS_TO_ANSWER)
                move = ipc.hear(caller)[0]
                # One machine may serve several systems, under the same names.
                if isinstance(move, Move) and (move.data == self._home.data or {*move.urls} & {*self._home.urls}):
                    listener = self._move(move)
                    with contextlib.suppress(OSError):
                        ipc.say(caller, Moved(agent=self._home.agent))
                    return listener
        return None

    def _move(self, move: Move) -> socket.socket:
        home, record, data = self._home, Path(self._home.record_file), Path(move.data)
        (data / record.parent).mkdir(exist_ok=True)
        if not data.samefile("."):
            for file in record.parent.glob(f"{record.stem}.*"):
                shutil.copy2(file, data / file)
            for file in (Path(home.socket), Path("id")):  # an agent in the old folder must not pass for this one's
                file.unlink(missing_ok=True)
            os.chdir(data)
        if not record.exists():
            record.write_bytes(home.record)
        self._home = replace(home, data=move.data, urls=move.urls)
        Path(home.socket).unlink(missing_ok=True)
        return _listen(home.socket)
