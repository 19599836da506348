"""The event log as server-sent events."""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import Annotated

import anyio
import msgspec
import structlog
from fastapi import APIRouter, Depends, Header, Query, Request
from sse_starlette import EventSourceResponse, ServerSentEvent
from sse_starlette.sse import SendTimeoutError
from starlette.types import Receive, Scope, Send

from sliceq.model.arrays import split_task_name
from sliceq.model.cloudevents import decode_envelope
from sliceq.model.errors import Code, Refused
from sliceq.model.jobs import Rest, count_of
from sliceq.model.names import ANY, ids_in
from sliceq.runtime.stopping import STOPPING
from sliceq_status.access.demands import User
from sliceq_status.access.gate import Gate
from sliceq_status.access.open_calls import OpenCalls
from sliceq_status.http.errors import refuse_if_stopping
from sliceq_status.store.event_feed import EventFeed

MOST_WATCHERS = 200
WATCHES_PER_CALLER = 32

# Streams that are behind take turns, with a rest after each. So all together get only a share of the event loop.
_EVENTS_PER_TURN = 200
_REST_SECONDS = 0.005

_log = structlog.get_logger()


class _Stream(EventSourceResponse):
    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        except* SendTimeoutError:  # the client's doing, so it gets no traceback
            _log.warning("ended a stream that its client does not read")


def _message(data: str | None, cursor: str) -> bytes:
    return ServerSentEvent(data, id=cursor, sep="\n").encode()


class _Reach(msgspec.Struct):
    rest: Rest | None = None


def _stands_for(subject: str, event: bytes, name: str) -> bool:
    """A task's event is also that of the further tasks that share its record."""
    own, other = split_task_name(subject), split_task_name(name)
    if not (own and other and own[0] == other[0]):
        return False
    rest = msgspec.json.decode(decode_envelope(event).data, type=_Reach).rest
    return rest is not None and other[1] in range(own[1], own[1] + count_of(rest) * rest.step, rest.step)


def _concerns(subject: str, event: bytes, project: str, location: str, name: str | None) -> bool:
    ids = ids_in(subject)
    is_named = name is None or name == subject or _stands_for(subject, event, name)
    return is_named and project in (ANY, ids.get("projects")) and location in (ANY, ids.get("locations"))


def watch_routes(new_feed: Callable[[], EventFeed], gate: Gate) -> APIRouter:
    router = APIRouter()
    watchers: set[EventFeed] = set()
    of_callers = OpenCalls(WATCHES_PER_CALLER, "event streams", "one can follow all of their requests")
    behind = asyncio.Lock()

    async def open_feed(
        caller: User,
        after: Annotated[str | None, Query(description="An `id` from this stream, or `start`")] = None,
        last_event_id: Annotated[str | None, Header(description="The same; it wins over `after`")] = None,
    ) -> AsyncIterator[EventFeed]:
        refuse_if_stopping()
        if len(watchers) >= MOST_WATCHERS:
            raise Refused(Code.RESOURCE_EXHAUSTED, f"{MOST_WATCHERS} streams are open; read the events topic instead")
        with of_callers.holding(caller.name):
            feed = new_feed()
            watchers.add(feed)
            try:
                await feed.open(last_event_id or after)
                yield feed
            finally:
                watchers.remove(feed)
                with anyio.CancelScope(shield=True):
                    await feed.close()

    @router.get("/watch", operation_id="watch", summary="Follow events", response_class=EventSourceResponse)
    async def watch(
        request: Request,
        feed: Annotated[EventFeed, Depends(open_feed)],
        project: str = ANY,
        location: str = ANY,
        name: str | None = None,
    ) -> EventSourceResponse:
        """Each message is one CloudEvent. The stream starts now, unless told where to resume."""

        async def messages() -> AsyncIterator[bytes]:
            yield _message(None, feed.cursor)  # so a client that sees no event can still resume
            while not STOPPING.is_set():
                batch = await feed.batch(_EVENTS_PER_TURN)
                try:
                    caller = gate.authenticate(request.headers.get("authorization"))  # rights change while it is open
                except Refused:
                    return
                if seen := [
                    _message(event.decode(), cursor)
                    for record, cursor in batch
                    if _concerns(subject := (record.key or b"").decode(), record.value, project, location, name)
                    and (event := caller.view_of_event(subject, record.value))
                ]:
                    yield b"".join(seen)
                if len(batch) == _EVENTS_PER_TURN:
                    async with behind:
                        await asyncio.sleep(_REST_SECONDS)

        return _Stream(messages(), sep="\n", ping=10, send_timeout=60)

    return router
