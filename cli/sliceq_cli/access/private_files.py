"""Files that hold secrets."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sliceq import SliceqError


@contextmanager
def replacing(file: Path) -> Iterator[Path]:
    """Gives a draft that only we can read. Unless the block raises, it then takes the file's place in one step."""
    try:
        descriptor, name = tempfile.mkstemp(prefix=f"{file.name}.", suffix=".new", dir=file.parent)
        draft = Path(name)
        try:
            yield draft
            os.fsync(descriptor)
            draft.replace(file)
        finally:
            os.close(descriptor)
            draft.unlink(missing_ok=True)
        sync(file.parent)
    except OSError as error:
        raise SliceqError(f"Cannot write {file}: {error.strerror}.") from None


def sync(*paths: Path) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
