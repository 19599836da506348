"""Writes that outlast status's own wait, as one on a large array can."""

import uuid
from collections.abc import Callable
from typing import TypeVar

from sliceq.model.errors import NO_ANSWER_YET, Unavailable
from sliceq_cli.output import note

_Answer = TypeVar("_Answer")

_REPEATS = 7
"""Status waits 15 s each time, so this makes two minutes."""


def patiently(send: Callable[[str], _Answer], request_id: str | None) -> _Answer:
    """`send` gets the same request id each time, so it is carried out once."""
    request_id = request_id or str(uuid.uuid4())
    for repeat in range(_REPEATS):
        try:
            return send(request_id)
        except Unavailable as error:
            if not str(error).startswith(NO_ANSWER_YET):
                raise
        if not repeat:
            note("sliceq: no answer yet, as with a large array; still waiting. Ctrl-C does not take it back.")
    return send(request_id)
