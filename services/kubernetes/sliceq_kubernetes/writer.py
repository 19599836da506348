"""Carries out a plan's writes."""

import asyncio
from collections.abc import Callable
from datetime import UTC, datetime
from http import HTTPStatus
from typing import NamedTuple

import structlog

from sliceq_kubernetes import api, metrics
from sliceq_kubernetes.deciding.objects import EVENT
from sliceq_kubernetes.deciding.plans import Notice, Verb, Write
from sliceq_kubernetes.deciding.world import World

_log = structlog.get_logger()

_AT_ONCE = 8
_MESSAGE_LENGTH = 1000
_STALE = (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT)
_REFUSALS = (HTTPStatus.BAD_REQUEST, HTTPStatus.FORBIDDEN, HTTPStatus.UNPROCESSABLE_ENTITY)


class Failure(NamedTuple):
    write: Write
    refusal: str | None = None
    """Set if trying again is unlikely to help."""


def event_for(notice: Notice) -> Write:
    about, now = notice.about, datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    body = {
        "metadata": {"generateName": "sliceq-"},
        "involvedObject": {**about.reference, "namespace": about.namespace},
        "type": "Warning" if notice.is_warning else "Normal",
        "reason": notice.reason,
        "message": notice.message[:_MESSAGE_LENGTH],
        "source": {"component": "sliceq"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    return Write(Verb.CREATE, EVENT, about.namespace, about.name, body)


class Writer:
    def __init__(self, server: api.Api, world: World, may_write: Callable[[], bool]) -> None:
        self._server, self._world, self._may_write = server, world, may_write
        self._turns = asyncio.Semaphore(_AT_ONCE)

    async def carry_out(self, write: Write) -> Failure | None:
        async with self._turns:
            failure = await self._send(write) if self._may_write() else Failure(write)
        return await self.carry_out(write.then) if write.then and not failure else failure

    async def _send(self, write: Write) -> Failure | None:
        result = "done"
        try:
            if patched := await self._server.write(write):
                self._world.put(write.type, patched, only_if_known=True)
        except api.ERRORS as error:
            code, problem = api.code_of(error), api.in_words(error)
            result = "stale" if code in _STALE else "refused" if code in _REFUSALS else "failed"
            if (write.verb, code) in ((Verb.CREATE, HTTPStatus.CONFLICT), (Verb.DELETE, HTTPStatus.NOT_FOUND)):
                return None
            if result != "stale":
                where = f"{write.namespace}/{write.name}"
                _log.warning("a write failed", verb=write.verb, kind=write.type.kind, name=where, problem=problem)
            return Failure(write, problem if result == "refused" else None)
        finally:
            metrics.WRITES.labels(write.type.kind, write.verb, result).inc()
        return None
