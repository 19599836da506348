"""The event log as server-sent events."""

from collections.abc import AsyncIterator, Callable
from typing import Annotated

import anyio
from fastapi import APIRouter, Depends, Header, Query, Request
from sse_starlette import EventSourceResponse, ServerSentEvent

from sliceq.model.errors import Code, Refused
from sliceq.model.names import ANY, ids_in
from sliceq_status.access.gate import Gate
from sliceq_status.event_feed import EventFeed

MOST_WATCHERS = 200


def _concerns(subject: str, project: str, location: str, name: str | None) -> bool:
    ids = ids_in(subject)
    return name in (None, subject) and project in (ANY, ids.get("projects")) and location in (ANY, ids.get("locations"))


def watch_routes(new_feed: Callable[[], EventFeed], gate: Gate) -> APIRouter:
    router = APIRouter()
    watchers: set[EventFeed] = set()

    async def open_feed(
        after: Annotated[str | None, Query(description="An `id` from this stream, or `start`")] = None,
        last_event_id: Annotated[str | None, Header(description="The same; it wins over `after`")] = None,
    ) -> AsyncIterator[EventFeed]:
        if len(watchers) >= MOST_WATCHERS:
            raise Refused(Code.RESOURCE_EXHAUSTED, f"{MOST_WATCHERS} streams are open; read the events topic instead")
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

        async def messages() -> AsyncIterator[ServerSentEvent]:
            yield ServerSentEvent(id=feed.cursor)  # so a client that sees no event can still resume
            async for record in feed.records():
                if not _concerns(subject := (record.key or b"").decode(), project, location, name):
                    continue
                try:
                    caller = gate.authenticate(request.headers.get("authorization"))  # rights change while it is open
                except Refused:
                    return
                if event := caller.view_of_event(subject, record.value):
                    yield ServerSentEvent(event.decode(), id=feed.cursor)

        return EventSourceResponse(messages(), sep="\n", ping=10, send_timeout=60)

    return router
