"""The loop with status: say what is, hear what should be."""

import asyncio
import random
import time
from http import HTTPStatus

import aiohttp
import msgspec
import structlog
from msgspec.structs import replace

from sliceq.hosts.calling import credentials, message_in, pause_after, trust
from sliceq.hosts.cluster import ClusterCall, ClusterOrders, cluster_path
from sliceq.model.errors import SliceqError
from sliceq_kubernetes import metrics
from sliceq_kubernetes.controller import Controller
from sliceq_kubernetes.settings import Settings

_log = structlog.get_logger()

_FIRST_SILENCE_SECONDS = 60
_WRITE_SECONDS = 20
"""Status answers a create or a release within this."""
_REST_SECONDS = 0.02
_REST_SECONDS_PER_ITEM = 0.0002
"""A call and its answer name every host and request, so a large cluster calls less often."""
_STANDBY_SECONDS = 1
_REFUSALS = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)


class _NoOrders(Exception):
    pass


class _AnotherActs(Exception):
    pass


class Calls:
    def __init__(self, settings: Settings, controller: Controller) -> None:
        self._settings, self._controller = settings, controller
        self._tls = trust(settings.urls, settings.tls_ca)
        self._seq, self._was_admitted = 0, False
        self.problem: str | None = "status has not answered yet"

    async def run(self) -> None:
        urls, path = self._settings.urls, cluster_path(self._settings.location)
        replica, failures = random.randrange(len(urls)), 0
        headers = {**credentials(self._settings.token), "content-type": "application/json"}
        async with aiohttp.ClientSession(headers=headers) as http:
            while True:
                await asyncio.sleep(self._rest())
                if self._controller.watches.problem:
                    continue  # its silence keeps new work off the hosts, and lets another replica take over
                try:
                    await self._call(http, f"{urls[replica]}/sliceq/v1/{path}", may_be_held=not failures)
                    failures = 0
                except _AnotherActs:
                    self._controller.stand_by()
                    self.problem, self._was_admitted = None, True
                    await asyncio.sleep(_STANDBY_SECONDS)
                except _NoOrders as error:
                    if self.problem != (problem := f"status gives no orders: {error}"):
                        _log.warning("no orders; workloads go on", url=urls[replica], problem=str(error))
                    self.problem, replica, failures = problem, (replica + 1) % len(urls), failures + 1
                    await asyncio.sleep(pause_after(failures))

    def _rest(self) -> float:
        if (orders := self._controller.orders) is None:
            return _REST_SECONDS
        items = len(orders.requests) + sum(len(pool.hosts) for pool in orders.pools.values())
        return _REST_SECONDS + min(items * _REST_SECONDS_PER_ITEM, orders.silence_seconds / 20)

    async def _call(self, http: aiohttp.ClientSession, url: str, may_be_held: bool) -> None:
        orders, called_at = self._controller.orders, time.monotonic()
        version = orders.version if orders and may_be_held else None
        call = replace(self._controller.what_is(), seq=self._seq, version=version)
        answer, news = asyncio.create_task(self._post(http, url, call)), asyncio.create_task(self._news())
        try:
            is_held = version is not None and not call.has_wishes
            await asyncio.wait([answer, news] if is_held else [answer], return_when=asyncio.FIRST_COMPLETED)
            if not answer.done():
                return
            orders = answer.result()
        finally:
            answer.cancel()
            news.cancel()
        if orders.seq < self._seq and not orders.is_restored:
            raise _NoOrders("this replica is behind")
        self._seq, self._was_admitted, self.problem = orders.seq, True, None
        metrics.LAST_ORDERS.set_to_current_time()
        self._controller.obey(call, orders, called_at)

    async def _news(self) -> None:
        """Not at once, or a stream of news would keep every answer from arriving."""
        await asyncio.sleep(2 * self._rest())
        await self._controller.has_news.wait()

    async def _post(self, http: aiohttp.ClientSession, url: str, call: ClusterCall) -> ClusterOrders:
        orders = self._controller.orders
        silence = orders.silence_seconds if orders else _FIRST_SILENCE_SECONDS
        timeout = aiohttp.ClientTimeout(total=silence / 2 + 1 + _WRITE_SECONDS * call.has_wishes, sock_connect=5)
        try:
            async with http.post(
                url, data=msgspec.json.encode(call), timeout=timeout, ssl=self._tls or True, allow_redirects=False
            ) as response:
                body = await response.read()
        except (aiohttp.InvalidURL, aiohttp.NonHttpUrlClientError):
            raise SliceqError(f"{url.partition('/sliceq/v1/')[0]} is not an HTTP URL; check --url.") from None
        except (aiohttp.ClientError, TimeoutError) as error:
            raise _NoOrders(str(error) or "no answer came in time") from None
        if response.status == HTTPStatus.CONFLICT:
            raise _AnotherActs
        if response.status in _REFUSALS and not self._was_admitted:
            raise SliceqError(message_in(body, response.status))
        if response.status != HTTPStatus.OK:
            raise _NoOrders(message_in(body, response.status))
        try:
            return msgspec.json.decode(body, type=ClusterOrders)
        except msgspec.DecodeError:
            raise _NoOrders("the answer is not sliceq's") from None
