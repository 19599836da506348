"""The controller's side of `logs`: the log of a submitted job's pod, through the API server."""

import asyncio
import re
from collections.abc import AsyncIterable, AsyncIterator
from datetime import datetime

from websockets.asyncio.client import ClientConnection

from sliceq.hosts.link import Link, send_error, send_success, send_use, until_one_ends
from sliceq.hosts.relay import MAX_PAYLOAD, Ask, Channel, Logs, Use, frame
from sliceq.hosts.stream_limit import StreamLimit
from sliceq.model.agents import CONTROLLER_SUFFIX
from sliceq.model.errors import Refused
from sliceq_kubernetes import api
from sliceq_kubernetes.controller import Controller
from sliceq_kubernetes.deciding import marks

_MOST_STREAMS = 64
"""Each takes one of the client's connections to the API server, of which watches and writes need the rest."""
_LOOK_SECONDS = 0.25
_STAMP = re.compile(r"([0-9-]{10}T[0-9:]{8})\.([0-9]{9})(Z|[+-][0-9:]{5}) ")
"""As a kubelet writes it, in its Node's time zone."""


class Streams:
    def __init__(self, link: Link, server: api.Api, controller: Controller, tasks: asyncio.TaskGroup) -> None:
        self._link, self._server, self._controller, self._tasks = link, server, controller, tasks
        self._limit = StreamLimit(_MOST_STREAMS, _MOST_STREAMS)

    async def run(self) -> None:
        """Listens on the relay of each pool that its orders have."""
        listeners: dict[str, asyncio.Task[None]] = {}
        while True:
            pools = self._controller.orders.pools if self._controller.orders else {}
            for pool in listeners.keys() - pools.keys():
                listeners.pop(pool).cancel()
            for pool in pools.keys() - listeners.keys():
                listening = self._link.listen(pool + CONTROLLER_SUFFIX, {}, self._serve, self._tasks)
                listeners[pool] = self._tasks.create_task(listening)
            await asyncio.sleep(_LOOK_SECONDS)

    async def _serve(self, ask: Ask, user: ClientConnection) -> None:
        if ask.logs:
            try:
                with self._limit.holding(ask.caller):
                    await until_one_ends(self._send_log(ask.logs, user), user.wait_closed())
            except Refused as refused:
                await send_error(user, f"In this cluster, {refused}.")
        elif ask.use:
            await send_use(user, Use())
        else:
            await send_error(user, "On a Kubernetes pool, use kubectl exec.")

    async def _send_log(self, logs: Logs, user: ClientConnection) -> None:
        meant = {marks.ATTEMPT: str(logs.attempt), marks.RANK: str(logs.rank or 0)}.items()
        pods = [
            pod for pod in self._controller.world.submitted_pods(logs.name, logs.uid) if meant <= pod.meta.marks.items()
        ]
        if not pods:
            await send_error(user, "There is no log of it: it had no pod there, or its pod has been deleted.")
            return
        try:
            lines = self._server.log(pods[-1], None if logs.after else logs.tail, logs.follow)
            async for cursor, piece in pieces_after(logs.after, lines):
                await user.send(frame(Channel.CURSOR, cursor.encode()))
                await user.send(frame(Channel.STDOUT, piece))
        except api.ERRORS as error:
            await send_error(user, f"The log of pod {pods[-1].meta.name} cannot be read: {api.in_words(error)}.")
        else:
            await send_success(user)


async def pieces_after(after: str | None, lines: AsyncIterable[str]) -> AsyncIterator[tuple[str, bytes]]:
    """Each piece comes with its cursor: its line's time, and how many pieces have had that time.

    A count of bytes would not do, since a kubelet drops the start of a long log.
    """
    cursor = re.fullmatch(r"([0-9]{1,20})-([0-9]{1,18})", after or "")
    seen = (int(cursor[1]), int(cursor[2])) if cursor else None
    time = count = 0
    async for line in lines:
        if stamp := _STAMP.match(line):  # what follows a carriage return has none
            nanoseconds = int(datetime.fromisoformat(stamp[1] + stamp[3]).timestamp()) * 10**9 + int(stamp[2])
            if nanoseconds != time:
                time, count = nanoseconds, 0
            line = line[stamp.end() :]
        text = line.encode()
        for start in range(0, len(text), MAX_PAYLOAD):
            count += 1
            if seen is None or (time, count) > seen:
                seen = None
                yield f"{time}-{count}", text[start : start + MAX_PAYLOAD]
