"""A log as server-sent events. Each has a piece in base64, and as its id the cursor that goes on after that piece."""

import base64
import re

START, END = "start", "end"
CURSOR_PATTERN = r"^[0-9A-Za-z:.-]{1,100}$"

LAST_EVENT = f"id: {END}\ndata:\n\n".encode()
KEEP_ALIVE = b":\n\n"


def event(cursor: str, piece: bytes) -> bytes:
    """Its id is empty where the host gave no cursor, and then the log cannot be resumed."""
    id_ = cursor if re.fullmatch(CURSOR_PATTERN, cursor) else ""
    return b"id: %s\ndata: %s\n\n" % (id_.encode(), base64.b64encode(piece))
