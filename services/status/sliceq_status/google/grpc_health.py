"""gRPC's health service. It says what `/readyz` says."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse

from sliceq.runtime.stopping import STOPPING
from sliceq.runtime.web import NotReady, why_not_ready
from sliceq_status.google.rpcs import BINDINGS

SERVICE: str = health_pb2.DESCRIPTOR.services_by_name["Health"].full_name

_KNOWN = {"", SERVICE, *(binding.service for binding in BINDINGS)}
_WATCH_SECONDS = 1
_MOST_WATCHES = 256
"""They need no token, and each asks Kafka at every look."""


class _Health(health_pb2_grpc.HealthServicer):
    def __init__(self, not_ready: NotReady) -> None:
        self._not_ready = not_ready
        self._watches = asyncio.Semaphore(_MOST_WATCHES)

    async def Check(self, request: HealthCheckRequest, context: Any) -> HealthCheckResponse:
        if request.service not in _KNOWN:
            await context.abort(grpc.StatusCode.NOT_FOUND, "service: is not served here")
        return await self._status(request)

    async def List(self, request: object, context: Any) -> Any:
        status = await self._status(HealthCheckRequest())
        return health_pb2.HealthListResponse(statuses=dict.fromkeys(_KNOWN, status))  # type: ignore[attr-defined]

    async def Watch(self, request: HealthCheckRequest, context: Any) -> AsyncIterator[HealthCheckResponse]:
        if self._watches.locked():
            await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, f"{_MOST_WATCHES} watches are open; use Check")
        last, is_last_look = None, False
        async with self._watches:
            while not is_last_look:
                is_last_look = STOPPING.is_set()
                if (status := await self._status(request)) != last:
                    yield (last := status)
                await asyncio.sleep(0 if is_last_look else _WATCH_SECONDS)

    async def _status(self, request: HealthCheckRequest) -> HealthCheckResponse:
        if request.service not in _KNOWN:
            return HealthCheckResponse(status="SERVICE_UNKNOWN")
        return HealthCheckResponse(status="NOT_SERVING" if await why_not_ready(self._not_ready) else "SERVING")


def add_health(server: grpc.aio.Server, not_ready: NotReady) -> None:
    health_pb2_grpc.add_HealthServicer_to_server(_Health(not_ready), server)
