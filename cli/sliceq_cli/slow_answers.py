"""Waiting for sliceq's answer, however long it takes.

A command that fails must have changed nothing, or a script that runs it again would do the work twice.
"""

import time
from collections.abc import Callable
from typing import TypeVar

from sliceq.client import Client, Json
from sliceq.model.errors import Code, Refused, TimedOut, Unanswered, Unavailable
from sliceq.parsing.request_ids import with_request_id

_Answer = TypeVar("_Answer")

Tell = Callable[[str], None]

_PAUSE_SECONDS = 0.5
_NOT_OF_THE_COMMAND = (Code.UNAUTHENTICATED, Code.INTERNAL)
"""Refusals that say nothing of what became of an earlier try."""


def never() -> bool:
    return False


def after(seconds: float | None) -> Callable[[], bool]:
    """Gives a test of whether so long has passed. None is never."""
    began = time.monotonic()
    return lambda: seconds is not None and time.monotonic() - began >= seconds


def patiently(
    send: Callable[[], _Answer], tell: Tell, doubt: str = "", gives_up: Callable[[], bool] = never
) -> _Answer:
    """Once a try may have arrived, `send` is repeated until it is answered, so it must keep its request ids.

    `doubt` tells the user what may still happen, should the wait end without an answer.
    """
    may_have_arrived = False
    try:
        while True:
            try:
                return send()
            except Unavailable as error:
                if not (may_have_arrived or isinstance(error, Unanswered)):
                    raise
            except Refused as refused:
                if may_have_arrived and doubt and refused.code in _NOT_OF_THE_COMMAND:
                    tell(doubt)
                raise
            if gives_up():
                raise TimedOut(f"No answer has come yet. {doubt}".strip())
            if not may_have_arrived:
                tell("No answer yet, as after a large array or in an outage; still waiting for it.")
            may_have_arrived = True
            time.sleep(_PAUSE_SECONDS)
    except KeyboardInterrupt:
        if doubt:
            tell(doubt)
        raise


def answer_to(client: Client, command: Json, tell: Tell, gives_up: Callable[[], bool] = never) -> Json:
    command = with_request_id(command)
    doubt = "The command may still be carried out."
    if id_ := command.get("create", {}).get("queuedResourceId"):
        doubt = f"The request {id_} may still be made; look for it before you ask again."
    return patiently(lambda: client.submit(command), tell, doubt, gives_up)


def through_outages(read: Callable[[], _Answer], gives_up: Callable[[], bool] = never) -> _Answer:
    """For a look at a job that has been made, and goes on whatever becomes of the command that waits for it."""
    while True:
        try:
            return read()
        except Unavailable as error:
            if gives_up():
                raise TimedOut(str(error)) from None
        time.sleep(_PAUSE_SECONDS)
