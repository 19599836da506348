"""Moves a lone broker's folder from Kafka 4.4.0, which loses commits, to 4.2.2, which cannot read its metadata.

The partitions stay where they are, so offsets, groups and transactions do too. Only the metadata is written afresh.
One rename makes the move. Each step before it may be done again, and leaves a folder that 4.4.0 still opens.
"""

import fcntl
import shutil
from pathlib import Path

from sliceq.model.errors import SliceqError
from sliceq_cli.access.private_files import sync
from sliceq_cli.output import note
from sliceq_cli.stack.move import markers, metadata


def move_if_needed(log: Path) -> None:
    """`log` is the broker's `log.dirs`."""
    try:
        if metadata.is_from_4_4(log):
            with (log / ".lock").open("a") as lock:  # Kafka's own
                fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                _move(log)
        if (log / metadata.RETIRED).exists():  # Kafka would take it for a partition
            shutil.rmtree(log / metadata.RETIRED)
    except BlockingIOError:
        raise SliceqError(f"A broker is using {log}; stop it first.") from None
    except OSError as error:
        raise SliceqError(f"Cannot move {log} to Kafka 4.2.2, and nothing is lost: {error}") from None


def _move(log: Path) -> None:
    note(f"Moving {log} from Kafka 4.4.0 to 4.2.2, once.")
    bootstrap = metadata.bootstrap_for_4_2(log)
    for line in markers.write_lost_markers(log):
        note(f"  {line}")
    with (log / metadata.BOOTSTRAP).open("wb") as file:  # Kafka reads it only when it has no metadata
        file.write(bootstrap)
    sync(log / metadata.BOOTSTRAP, log)
    (log / metadata.FOLDER).rename(log / metadata.RETIRED)
    sync(log)
