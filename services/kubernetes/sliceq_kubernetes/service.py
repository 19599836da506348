"""The controller as a service."""

import asyncio

from starlette.applications import Starlette
from starlette.types import ASGIApp

from sliceq.hosts.cluster import ClusterOrders, cluster_path
from sliceq.hosts.link import Link
from sliceq.runtime.web import probe_routes
from sliceq_kubernetes import metrics
from sliceq_kubernetes.api import Api
from sliceq_kubernetes.calls import ControllerCaller
from sliceq_kubernetes.controller import Controller
from sliceq_kubernetes.settings import Settings
from sliceq_kubernetes.streams import Streams


class KubernetesService:
    def __init__(self, settings: Settings) -> None:
        server, self._tasks = Api(settings.kubeconfig), asyncio.TaskGroup()
        self._controller = Controller(settings, server, self._tasks)
        self._link = Link(settings.urls, settings.location, settings.token, settings.tls_ca)
        self._path = cluster_path(settings.location)
        self._streams = Streams(self._link, server, self._controller, self._tasks)
        metrics.LAST_ORDERS.set_function(lambda: self._link.answered_at)

    def app(self) -> ASGIApp:
        return Starlette(routes=probe_routes(self._not_ready))

    async def run(self) -> None:
        async with self._tasks:
            for part in (self._controller.watches, self._controller, self._streams):
                self._tasks.create_task(part.run())
            self._tasks.create_task(
                self._link.keep_calling(self._path, ClusterOrders, ControllerCaller(self._controller))
            )

    async def leave(self) -> None:
        """It keeps nothing: the cluster and the orders have it all."""

    async def _not_ready(self) -> str | None:
        return self._controller.watches.problem or (
            self._link.problem and f"status gives no orders: {self._link.problem}"
        )
