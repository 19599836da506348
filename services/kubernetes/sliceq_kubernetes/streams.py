"""The controller's side of `logs`: the log of a submitted job's pod, through the API server."""

import asyncio
import contextlib
from urllib.parse import quote

import msgspec
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import WebSocketException

from sliceq.hosts.calling import credentials, pause_after, trust
from sliceq.hosts.relay import Ask, Channel, Exit, Logs, Use, frame, relay_path, stream_path
from sliceq.hosts.stream_limit import StreamLimit
from sliceq.model.agents import CONTROLLER_SUFFIX
from sliceq.model.errors import Refused
from sliceq_kubernetes import api
from sliceq_kubernetes.controller import Controller
from sliceq_kubernetes.deciding import marks
from sliceq_kubernetes.pod_logs import pieces_after
from sliceq_kubernetes.settings import Settings

_MOST_STREAMS = 64
"""Each takes one of the client's connections to the API server, of which watches and writes need the rest."""
_LOOK_SECONDS = 0.25
_ASK_BYTES = 16 * 1024 * 1024
_CONNECTION_ERRORS = (OSError, WebSocketException)
_DONE = frame(Channel.EXIT, msgspec.json.encode(Exit(exit_code=0)))


def _error(sentence: str) -> bytes:
    return frame(Channel.ERROR, sentence.encode())


class Streams:
    def __init__(self, settings: Settings, server: api.Api, controller: Controller, tasks: asyncio.TaskGroup) -> None:
        self._settings, self._server, self._controller, self._tasks = settings, server, controller, tasks
        self._tls = trust(settings.urls, settings.tls_ca)
        self._limit = StreamLimit(_MOST_STREAMS, _MOST_STREAMS)

    async def run(self) -> None:
        """Keeps a line to each status for each pool."""
        lines: dict[tuple[str, str], asyncio.Task[None]] = {}
        while True:
            pools = self._controller.orders.pools if self._controller.orders else {}
            wanted = {(url, quote(pool + CONTROLLER_SUFFIX)) for url in self._settings.urls for pool in pools}
            for line in lines.keys() - wanted:
                lines.pop(line).cancel()
            lines |= {line: self._tasks.create_task(self._listen(*line)) for line in wanted - lines.keys()}
            await asyncio.sleep(_LOOK_SECONDS)

    def _connect(self, url: str, path: str, ping_timeout: float | None) -> connect:
        return connect(
            f"ws{url.removeprefix('http')}/sliceq/v1/{path}",
            additional_headers=credentials(self._settings.token),
            ssl=self._tls if url.startswith("https:") else None,
            compression=None,
            proxy=None,
            max_size=_ASK_BYTES,
            ping_timeout=ping_timeout,
        )

    async def _listen(self, url: str, host: str) -> None:
        failures = 0
        while True:
            with contextlib.suppress(*_CONNECTION_ERRORS):
                async with self._connect(url, relay_path(self._settings.location, host), ping_timeout=20) as relay:
                    failures = 0
                    async for message in relay:
                        with contextlib.suppress(msgspec.DecodeError):
                            self._tasks.create_task(self._serve(url, host, msgspec.json.decode(message, type=Ask)))
            await asyncio.sleep(pause_after(failures := failures + 1))

    async def _serve(self, url: str, host: str, ask: Ask) -> None:
        with contextlib.suppress(*_CONNECTION_ERRORS):
            async with self._connect(url, stream_path(self._settings.location, host, ask.stream), None) as user:
                ways = [asyncio.create_task(each) for each in (self._answer(ask, user), user.wait_closed())]
                done, rest = await asyncio.wait(ways, return_when=asyncio.FIRST_COMPLETED)
                for task in rest:
                    task.cancel()
                for task in done:
                    task.result()

    async def _answer(self, ask: Ask, user: ClientConnection) -> None:
        if ask.logs:
            try:
                with self._limit.holding(ask.caller):
                    await user.send(await self._log(ask.logs, user))
            except Refused as refused:
                await user.send(_error(f"In this cluster, {refused}."))
        elif ask.use:
            await user.send(frame(Channel.STDOUT, msgspec.json.encode(Use())))
            await user.send(_DONE)
        else:
            await user.send(_error("On a Kubernetes pool, use kubectl exec."))

    async def _log(self, logs: Logs, user: ClientConnection) -> bytes:
        """Gives the last frame."""
        meant = {marks.ATTEMPT: str(logs.attempt), marks.RANK: str(logs.rank or 0)}.items()
        pods = [
            pod for pod in self._controller.world.submitted_pods(logs.name, logs.uid) if meant <= pod.meta.marks.items()
        ]
        if not pods:
            return _error("There is no log of it: it had no pod there, or its pod has been deleted.")
        try:
            lines = self._server.log(pods[-1], None if logs.after else logs.tail, logs.follow)
            async for cursor, piece in pieces_after(logs.after, lines):
                await user.send(frame(Channel.CURSOR, cursor.encode()))
                await user.send(frame(Channel.STDOUT, piece))
        except api.ERRORS as error:
            return _error(f"The log of pod {pods[-1].meta.name} cannot be read: {api.in_words(error)}.")
        return _DONE
