"""How a user's clients find the system that they started with `sliceq up --this-host`."""

import contextlib
import json
import os
import socket
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from platformdirs import user_state_path

from sliceq.model.errors import SliceqError


class LocalSystem(NamedTuple):
    url: str
    token: str
    project: str
    location: str
    pid: int
    """Of its `up`. Once that is gone the port may be anyone's, and must not be sent the token."""


def _file() -> Path:
    return user_state_path("sliceq") / f"{socket.gethostname()}.json"  # machines may share a home


def local_system() -> LocalSystem | None:
    try:
        fields = json.loads(_file().read_bytes())
        found = LocalSystem(*map(fields.get, LocalSystem._fields))
        os.kill(found.pid, 0)
    except (OSError, ValueError):
        return None
    return found


def write_privately(file: Path, fields: dict[str, Any]) -> None:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=file.parent, delete=False) as draft:  # only its owner can read it
            json.dump(fields, draft)
        Path(draft.name).replace(file)
    except OSError as error:
        raise SliceqError(f"Cannot write {file}: {error.strerror}. Set XDG_STATE_HOME to a folder of yours.") from None


@contextlib.contextmanager
def announced(system: LocalSystem) -> Iterator[None]:
    """Of two at once, the later one is found."""
    file = _file()
    write_privately(file, system._asdict())
    try:
        yield
    finally:
        if local_system() == system:
            file.unlink()
