"""Reads one partition of `state` in whole transactions."""

from sliceq.kafka.formats import POSITION_KEY, Position, decode_key, decode_position, decode_record
from sliceq.model.errors import SliceqError
from sliceq.model.records import Changes


class Changelog:
    """Records count only once the position record that ends their transaction has arrived."""

    def __init__(self) -> None:
        self.next_offset = 0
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
        position, changes = decode_position(self._position), Changes()
        for raw_key, record in self._whole.items():
            key = decode_key(raw_key)
            if record is None:
                self._live.remove(raw_key)
                changes[key] = None
            else:
                self._live.add(raw_key)
                changes[key] = decode_record(key.kind, record)
        self._whole, self._position = {}, None
        if len(self._live) != position.keys:
            raise SliceqError(
                f"The state topic gave {len(self._live)} live keys where its writer counted {position.keys}: "
                "this reader fell behind compaction (start it again), or the topic is damaged."
            )
        return changes, position
