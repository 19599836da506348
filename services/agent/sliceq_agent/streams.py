"""The agent's side of `logs` and `exec`. It only moves frames: a process of its own serves each stream."""

import asyncio
import contextlib
import socket
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from urllib.parse import quote

import msgspec
import structlog
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import WebSocketException

from sliceq.hosts.calling import credentials, pause_after, trust
from sliceq.hosts.messages import FIRST_PROTOCOL, PROTOCOL, Work
from sliceq.hosts.relay import (
    FORMER_NAMES_HEADER,
    MAX_PAYLOAD,
    PROTOCOL_HEADER,
    Ask,
    Channel,
    Exec,
    Exit,
    Logs,
    Use,
    frame,
    relay_path,
    stream_path,
    unframe,
)
from sliceq.hosts.stream_limit import STREAMS_ON_A_HOST, StreamLimit, room_for_streams
from sliceq.model.errors import Refused
from sliceq_agent import store
from sliceq_agent.host import Host
from sliceq_agent.host_names import former_names
from sliceq_agent.keeping import talk
from sliceq_agent.keeping.accounts import Cannot
from sliceq_agent.keeping.session import FRAME_BYTES
from sliceq_agent.keeping.talk import Enter, Outputs, Read, Who
from sliceq_agent.kept import Kept
from sliceq_agent.settings import Settings
from sliceq_agent.store import Files, Record
from sliceq_agent.zygote import Zygote

_log = structlog.get_logger()

_STREAMS_FOR_A_FIRST_KEEPER = 256
"""A keeper that an earlier release started would run out of descriptors, and its job would be lost."""
_ASK_BYTES = 16 * 1024 * 1024
_SECONDS_FOR_ORDERS = 1
_SECONDS_FOR_A_START = 30
_CONNECTION_ERRORS = (OSError, WebSocketException)


class Streams:
    def __init__(
        self, settings: Settings, host: Host, zygote: Zygote, use_of: Callable[[str], Use], tasks: asyncio.TaskGroup
    ) -> None:
        self._settings, self._host, self._zygote, self._use_of, self._tasks = settings, host, zygote, use_of, tasks
        self._tls = trust(settings.urls, settings.tls_ca)
        self._former_names = former_names(settings.host)
        self._headers = credentials(settings.token) | {
            PROTOCOL_HEADER: str(PROTOCOL),
            FORMER_NAMES_HEADER: ",".join(map(quote, self._former_names)),
        }
        self._limit = StreamLimit(STREAMS_ON_A_HOST, room_for_streams())
        self._entered: Counter[str] = Counter()
        """The open streams of `exec`, by work."""

    def _connect(self, url: str, path: str, max_size: int, ping_timeout: float | None) -> connect:
        return connect(
            f"ws{url.removeprefix('http')}/sliceq/v1/{path}",
            additional_headers=self._headers,
            ssl=self._tls if url.startswith("https:") else None,
            compression=None,
            proxy=None,
            max_size=max_size,
            ping_timeout=ping_timeout,
            close_timeout=ping_timeout,
        )

    async def listen(self, url: str, status_is_back: asyncio.Event) -> None:
        path, failures = relay_path(*self._settings.address), 0
        if not self._former_names:  # one that was renamed has logs to serve before the fleet has its name
            await self._host.has_orders.wait()  # a second agent for this host must not take the first one's place
        while True:
            try:
                async with self._connect(url, path, _ASK_BYTES, ping_timeout=20) as relay:
                    failures = 0
                    async for message in relay:
                        with contextlib.suppress(msgspec.DecodeError):
                            self._tasks.create_task(self._serve(url, msgspec.json.decode(message, type=Ask)))
            except _CONNECTION_ERRORS as error:
                if failures == 1:
                    _log.warning("logs and exec cannot reach this host", url=url, problem=str(error))
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(status_is_back.wait(), pause_after(failures := failures + 1))

    async def _serve(self, url: str, ask: Ask) -> None:
        path = stream_path(*self._settings.address, ask.stream)
        # No timeouts: a reader may pause for as long as they like, and pongs and the close wait behind what is unread.
        with contextlib.suppress(*_CONNECTION_ERRORS):
            async with self._connect(url, path, 16 * FRAME_BYTES, ping_timeout=None) as user:
                try:
                    with self._limit.holding(ask.caller):
                        await self._answer(ask, user)
                except (Cannot, Refused) as error:
                    await user.send(frame(Channel.ERROR, f"On {self._settings.host}: {error}.".encode()))

    async def _answer(self, ask: Ask, user: ClientConnection) -> None:
        if ask.logs:
            await self._logs(ask.logs, ask.caller, user)
        elif ask.exec:
            await self._exec(ask.exec, ask.caller, user)
        elif ask.use:
            await user.send(frame(Channel.STDOUT, msgspec.json.encode(self._use_of(ask.use))))
            await user.send(frame(Channel.EXIT, msgspec.json.encode(Exit(exit_code=0))))
        else:
            raise Cannot("the agent is too old for this; upgrade it")

    async def _exec(self, request: Exec, caller: str, user: ClientConnection) -> None:
        if self._settings.unsafe and not (request.resume or request.signal):
            raise Cannot(f"its agent starts nothing until an operator mends its set-up: {self._settings.unsafe}")
        await self._until_taken_up(lambda work: work.id == request.work)
        if (kept := self._host.kept.get(request.work)) is None:
            raise Cannot("it is not running here")
        if kept.record.protocol == FIRST_PROTOCOL and self._entered[request.work] >= _STREAMS_FOR_A_FIRST_KEEPER:
            raise Cannot(f"it began before an upgrade, so it takes only {_STREAMS_FOR_A_FIRST_KEEPER} commands at once")
        self._entered[request.work] += 1
        try:
            await _enter(kept, Enter(exec=request, caller=caller), user)
        finally:
            self._entered -= Counter([request.work])

    async def _logs(self, logs: Logs, caller: str, user: ClientConnection) -> None:
        if _record_for(logs) is None:
            await self._until_taken_up(lambda work: _is_meant(work, logs))
        if (record := _record_for(logs)) is None:
            raise Cannot("there is no log of it; it did not start here, or its log has expired")
        if kept := self._host.kept.get(record.id):  # once it has started, it has opened its files
            await _until(lambda: kept.has_started or kept.gone.is_set(), _SECONDS_FOR_A_START if logs.follow else 1)
        ours, theirs = talk.pair()
        with ours:
            with theirs:
                self._zygote.hand(self._read(logs, caller, record), theirs)
            ending = asyncio.create_task(_shut_once_gone(ours, kept))
            try:
                await _carry(ours, user, "its log could not be read to the end", takes_input=False)
            finally:
                ending.cancel()

    def _read(self, logs: Logs, caller: str, record: Record) -> Read:
        files = Files.of(record.name, record.uid, record.id)
        read = partial(Read, caller=caller, tail=logs.tail, follow=logs.follow, after=logs.after)
        path = (logs.stderr and record.error) or record.output
        if path is None or store.never_ran(files):  # why it could not start is in the agent's own file
            if files.removed_log.exists():
                raise Cannot("its log was removed to make room for newer ones; `output` keeps a log for good")
            return read(path=str(files.log))
        outputs = store.load(files.outputs, Outputs) or Outputs()
        return read(
            path=path,
            who=Who(name=record.account, allow_root=self._settings.allow_root),
            workdir=record.workdir,
            opened=outputs.error if logs.stderr else outputs.output,
            for_owner=logs.for_owner and not self._settings.unsafe,  # it may not be status that asks
        )

    async def _until_taken_up(self, is_meant: Callable[[Work], bool]) -> None:
        """An ask can overtake the orders for its work, and those can wait for other work to be gone."""
        await _until(lambda: any(map(is_meant, self._host.ordered.values())), _SECONDS_FOR_ORDERS)
        await _until(lambda: not any(map(is_meant, self._host.waiting())), _SECONDS_FOR_A_START)


async def _until(is_so: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not is_so() and time.monotonic() < deadline:
        await asyncio.sleep(0.02)


async def _enter(kept: Kept, enter: Enter, user: ClientConnection) -> None:
    await _until(kept.has_room, _SECONDS_FOR_A_START)  # the tasks of an `srun` come faster than a keeper starts them
    ours, theirs = talk.pair()
    with ours:
        with theirs:
            if not kept.tell(enter, theirs):
                raise Cannot("it is not running here")
        await _carry(ours, user, "it ended while this command ran")


def _is_meant(each: Work | Record, logs: Logs) -> bool:
    is_that_request = (each.name, each.uid) == (logs.name, logs.uid)
    return is_that_request and logs.attempt in (None, each.attempt) and logs.rank in (None, each.rank)


def _record_for(logs: Logs) -> Record | None:
    meant = [each for each in store.records_of(logs.name, logs.uid) if _is_meant(each, logs)]
    return max(meant, key=lambda record: (record.attempt, -record.rank, record.seq), default=None)


async def _shut_once_gone(stream: socket.socket, kept: Kept | None) -> None:
    if kept:
        await kept.gone.wait()
    with contextlib.suppress(OSError):
        stream.shutdown(socket.SHUT_WR)


async def _outward(stream: socket.socket, user: ClientConnection, if_cut: str) -> None:
    while True:
        with contextlib.suppress(ConnectionResetError):  # it left input unread; its last frames are still to come
            channel, payload = unframe(message := await asyncio.get_running_loop().sock_recv(stream, FRAME_BYTES))
            if channel in (None, Channel.ERROR):
                raise Cannot(payload.decode(errors="replace") or if_cut)
            await user.send(message)
            if channel is Channel.EXIT:
                return


async def _inward(user: ClientConnection, stream: socket.socket | None) -> None:
    async for message in user:
        channel, payload = unframe(message)
        if channel is not None and stream:
            with contextlib.suppress(OSError):
                for start in range(0, len(payload) or 1, MAX_PAYLOAD):
                    part = frame(channel, payload[start : start + MAX_PAYLOAD])
                    await asyncio.get_running_loop().sock_sendall(stream, part)


async def _carry(stream: socket.socket, user: ClientConnection, if_cut: str, takes_input: bool = True) -> None:
    stream.setblocking(False)
    ways = _outward(stream, user, if_cut), _inward(user, stream if takes_input else None), user.wait_closed()
    tasks = [asyncio.create_task(each) for each in ways]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            task.result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
