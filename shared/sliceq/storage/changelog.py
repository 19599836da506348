"""Reads one partition of `state` in whole transactions."""

import msgspec

from sliceq.model.errors import SliceqError, quoted
from sliceq.model.records import Changes
from sliceq.storage.formats import POSITION_KEY, Position, decode_entry, decode_position

_REBUILD = "`sliceq replay --rebuild-state` rewrites it from the events"


def lost_state(partition: int) -> SliceqError:
    return SliceqError(f"Partition {partition} of the state topic is empty, but has been in use; {_REBUILD}.")


def damaged_state(raw_key: bytes, error: Exception) -> SliceqError:
    where = quoted(raw_key.decode(errors="replace"))
    return SliceqError(f"The state topic is damaged at the key {where} ({error}); {_REBUILD}.")


class Changelog:
    """Records count only once the position record that ends their transaction has arrived."""

    def __init__(self, *, strict: bool = True) -> None:
        """Only one who decides and writes nothing may do without `strict`, and pass over what it does not know."""
        self.next_offset = 0
        self._strict = strict
        self._open: dict[bytes, bytes | None] = {}
        self._whole: dict[bytes, bytes | None] = {}
        self._position: bytes | None = None
        self._live: set[bytes] = set()

    def feed(self, offset: int, key: bytes, value: bytes | None) -> None:
        if offset < self.next_offset:
            return
        self.next_offset = offset + 1
        if key != POSITION_KEY:
            self._open[key] = value
            return
        for changed, record in self._open.items():
            if record is None and changed not in self._live:
                self._whole.pop(changed, None)  # came and went unseen: memory follows live keys
            else:
                self._whole[changed] = record
        self._open = {}
        self._position = value

    def take(self) -> tuple[Changes, Position] | None:
        """What the whole transactions since the last call changed.

        Call it only at the end of the log: compaction leaves earlier positions without all of their records.
        """
        if self._position is None:
            return None
        raw_key, changes = POSITION_KEY, Changes()
        try:
            position = decode_position(self._position, strict=self._strict)
            for raw_key, record in self._whole.items():
                if entry := decode_entry(raw_key, record, strict=self._strict):
                    changes[entry[0]] = entry[1]
                (self._live.remove if record is None else self._live.add)(raw_key)
        except (msgspec.DecodeError, ValueError) as error:
            raise damaged_state(raw_key, error) from None
        self._whole, self._position = {}, None
        if len(self._live) != position.keys:
            raise SliceqError(
                f"The state topic gave {len(self._live)} live keys where its writer counted {position.keys}: "
                f"this reader fell behind compaction (start it again), or the topic is damaged ({_REBUILD})."
            )
        return changes, position
