"""The controller's side of the link to status: how often it calls, and what it does while another replica acts."""

import asyncio

from msgspec.structs import replace

from sliceq.hosts.cluster import ClusterCall, ClusterOrders
from sliceq_kubernetes.controller import Controller

_REST_SECONDS = 0.02
_REST_SECONDS_PER_ITEM = 0.0002
"""A call and its answer name every host and request, so a large cluster calls less often."""
_STANDBY_SECONDS = 1


class ControllerCaller:
    def __init__(self, controller: Controller) -> None:
        self._controller = controller

    async def next_call(self, version: str | None) -> ClusterCall:
        await asyncio.sleep(self._rest())
        # Its silence keeps new work off the hosts, and lets another replica take over.
        while self._controller.watches.problem:
            await asyncio.sleep(self._rest())
        return replace(self._controller.what_is(), version=version)

    async def until_outdated(self, call: ClusterCall) -> None:
        if call.version is None or call.has_commands:  # status does not hold it, so its answer is worth waiting for
            await asyncio.Future()
        await asyncio.sleep(2 * self._rest())  # or a stream of changes would keep every answer from arriving
        await self._controller.has_more_to_report.wait()

    def obey(self, call: ClusterCall, orders: ClusterOrders, called_at: float) -> None:
        self._controller.obey(call, orders, called_at)

    async def on_conflict(self, message: str) -> None:
        self._controller.stand_by()
        await asyncio.sleep(_STANDBY_SECONDS)

    def _rest(self) -> float:
        if (orders := self._controller.orders) is None:
            return _REST_SECONDS
        items = len(orders.requests) + sum(len(pool.hosts) for pool in orders.pools.values())
        return _REST_SECONDS + min(items * _REST_SECONDS_PER_ITEM, orders.silence_seconds / 20)
