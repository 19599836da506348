"""The loop with status: say what is, hear what should be."""

import asyncio
import contextlib
import random
import time
from collections.abc import Callable
from http import HTTPStatus

import aiohttp
import msgspec
import structlog

from sliceq.hosts.calling import credentials, message_in, pause_after, trust
from sliceq.hosts.messages import Call, Orders
from sliceq.hosts.relay import agent_path
from sliceq.model.errors import SliceqError
from sliceq_agent.settings import Settings

_log = structlog.get_logger()

_FIRST_SILENCE_SECONDS = 60
_GATHER_SECONDS = 0.004
"""The least time between abandoned calls. Work that ends together is then reported together."""
_YOUNG_SECONDS = 0.05
"""News waits while any work is this young, so that short jobs that began together cost one report."""
_LONGEST_WAIT_SECONDS = 0.1
_REFUSALS = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)


class _NoOrders(Exception):
    pass


class Calls:
    def __init__(
        self,
        settings: Settings,
        what_is: Callable[[], Call],
        youngest_age: Callable[[], float],
        is_urgent: Callable[[], bool],
        obey: Callable[[Orders, float], None],
        changed: asyncio.Event,
        seq: int,
    ) -> None:
        self._settings, self._what_is, self._obey, self._changed = settings, what_is, obey, changed
        self._youngest_age, self._is_urgent = youngest_age, is_urgent
        self._seq, self._tls = seq, trust(settings.urls, settings.tls_ca)
        self._orders: Orders | None = None
        self.answered_at: float | None = None
        self.is_back = asyncio.Event()
        """Wakes its waiters when status answers again after a failure."""

    async def run(self) -> None:
        urls, path = self._settings.urls, agent_path(*self._settings.address)
        replica, failures, problem = random.randrange(len(urls)), 0, None
        headers = {**credentials(self._settings.token), "content-type": "application/json"}
        async with aiohttp.ClientSession(headers=headers) as http:
            while True:
                try:
                    await self._call(http, f"{urls[replica]}/sliceq/v1/{path}", may_be_held=not failures)
                except _NoOrders as error:
                    if problem != (problem := str(error)):
                        _log.warning("no orders; jobs go on", url=urls[replica], problem=problem)
                    replica, failures = (replica + 1) % len(urls), failures + 1
                    await asyncio.sleep(pause_after(failures))
                else:
                    if problem:
                        _log.info("orders have come again")
                        self.is_back.set()
                        self.is_back.clear()
                    failures, problem = 0, None

    async def _call(self, http: aiohttp.ClientSession, url: str, may_be_held: bool) -> None:
        said, asked_at = self._what_is(), time.monotonic()
        version = self._orders.version if self._orders and may_be_held and not self._is_urgent() else None
        call = msgspec.structs.replace(said, seq=self._seq, version=version)
        answer = asyncio.create_task(self._post(http, url, call))
        news = asyncio.create_task(self._news_since(said, is_held=version is not None))
        try:
            await asyncio.wait([answer, news], return_when=asyncio.FIRST_COMPLETED)
            if answer.done():
                self._take(answer.result(), asked_at)
            else:
                news.result()
        finally:
            answer.cancel()
            news.cancel()

    async def _news_since(self, said: Call, is_held: bool) -> None:
        await asyncio.sleep(_GATHER_SECONDS)
        while self._what_is() == said and not (is_held and self._is_urgent()):
            await self._change()
        latest = time.monotonic() + _LONGEST_WAIT_SECONDS
        while (seconds := min(_YOUNG_SECONDS - self._youngest_age(), latest - time.monotonic())) > 0:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._change()

    async def _change(self) -> None:
        self._changed.clear()
        await self._changed.wait()

    async def _post(self, http: aiohttp.ClientSession, url: str, call: Call) -> Orders:
        silence = self._orders.silence_seconds if self._orders else _FIRST_SILENCE_SECONDS
        timeout = aiohttp.ClientTimeout(total=silence / 2 + 1, sock_connect=min(5, silence / 4 + 1))
        try:
            async with http.post(
                url, data=msgspec.json.encode(call), timeout=timeout, ssl=self._tls or True, allow_redirects=False
            ) as response:
                body = await response.read()
        except (aiohttp.InvalidURL, aiohttp.NonHttpUrlClientError):
            raise SliceqError(f"{url.partition('/sliceq/v1/')[0]} is not an HTTP URL; check --url.") from None
        except aiohttp.ClientConnectorCertificateError as error:
            raise _NoOrders(f"{error}; if a private authority signed it, give --tls-ca") from None
        except (aiohttp.ClientError, TimeoutError) as error:
            raise _NoOrders(str(error) or "no answer came in time") from None
        if response.status == HTTPStatus.CONFLICT or (response.status in _REFUSALS and self._orders is None):
            raise SliceqError(message_in(body, response.status))
        if response.status != HTTPStatus.OK:
            raise _NoOrders(message_in(body, response.status))
        try:
            return msgspec.json.decode(body, type=Orders)
        except msgspec.DecodeError:
            raise _NoOrders("the answer is not sliceq's") from None

    def _take(self, orders: Orders, asked_at: float) -> None:
        if orders.seq < self._seq and not orders.is_restored:
            raise _NoOrders("this replica is behind")
        self._seq, self._orders, self.answered_at = orders.seq, orders, time.time()
        self._obey(orders, asked_at)
