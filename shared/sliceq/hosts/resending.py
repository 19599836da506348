"""Lets the stream of an `exec` be cut and resumed with nothing lost or repeated.

Each end counts the frames that it receives, and now and then sends the count as RECEIVED. It keeps what it has sent
until the other end's count covers it, and sends that again on a resumed stream. RECEIVED and RESUMED do not count.
The user's end asks for all this by sending RECEIVED first. A command that has had none gets only the plain `resume`.
"""

import threading
from collections import deque

from sliceq.hosts.relay import Channel, frame
from sliceq.model.limits import MIB

_FRAMES_PER_RECEIPT = 8
_MOST_BYTES = 64 * MIB
"""More than all the buffers on the way can hold."""
_BYTES_BEFORE_A_RECEIPT = MIB


class Ledger:
    """One end's. Any thread may use it."""

    def __init__(self) -> None:
        self.received = 0
        self.is_answered = False
        """Whether the other end counts too."""
        self.first_kept = 0
        self.kept_bytes = 0
        self._kept: deque[bytes] = deque()
        self._lock = threading.Lock()

    def keep(self, message: bytes) -> None:
        with self._lock:
            self._kept.append(message)
            self.kept_bytes += len(message)
            while self.kept_bytes > (_MOST_BYTES if self.is_answered else _BYTES_BEFORE_A_RECEIPT):
                self._drop_one()

    def confirm(self, count: int) -> None:
        with self._lock:
            self.is_answered = True
            while self._kept and self.first_kept < count:
                self._drop_one()

    def _drop_one(self) -> None:
        self.kept_bytes -= len(self._kept.popleft())
        self.first_kept += 1

    def unconfirmed(self) -> list[bytes]:
        with self._lock:
            return [*self._kept]

    def count_one(self) -> bool:
        """Says whether a receipt is due."""
        self.received += 1
        return self.received % _FRAMES_PER_RECEIPT == 0

    def receipt(self) -> bytes:
        return frame(Channel.RECEIVED, b"%d" % self.received)
