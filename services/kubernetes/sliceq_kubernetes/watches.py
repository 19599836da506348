"""Keeps the world up to date: list, watch from there, and list again on any error."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing
from http import HTTPStatus

import structlog

from sliceq.hosts.link import pause_after
from sliceq_kubernetes import api, metrics
from sliceq_kubernetes.deciding.kinds import KINDS
from sliceq_kubernetes.deciding.objects import NAMESPACE, NODE, POD, Type
from sliceq_kubernetes.deciding.world import World, thing_of

_log = structlog.get_logger()

_ABSENT_SECONDS = 30
"""Between looks for a kind that the cluster does not have."""


class Watches:
    def __init__(self, server: api.Api, world: World, on_change: Callable[[], None]) -> None:
        self._server, self._world, self._on_change = server, world, on_change
        self._problems = dict.fromkeys((NAMESPACE, NODE, POD, *KINDS), "it has not been listed yet")

    @property
    def problem(self) -> str | None:
        """Why the world may be out of date."""
        return next((f"{type_.plural}: {problem}" for type_, problem in self._problems.items()), None)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for type_ in list(self._problems):
                tasks.create_task(self._follow(type_))

    async def _follow(self, type_: Type) -> None:
        failures, was_absent = 0, False
        while True:
            try:
                version = await self._list(type_)
                failures, was_absent = 0, False
                await self._watch(type_, version)
            except api.ERRORS as error:
                if api.code_of(error) == HTTPStatus.NOT_FOUND and "." in type_.group:
                    if was_absent:  # once could be a server that is starting
                        self._world.replace(type_, ())
                    was_absent = True
                    self._is_current(type_)
                    await asyncio.sleep(_ABSENT_SECONDS)
                    continue
                metrics.WATCH_ERRORS.labels(type_.kind, api.code_of(error) or "none").inc()
                if failures == 1:
                    _log.warning("cannot watch", kind=type_.kind, problem=api.in_words(error))
                self._problems[type_], failures = api.in_words(error), failures + 1
                await asyncio.sleep(pause_after(failures))

    async def _list(self, type_: Type) -> str:
        listing = self._server.list(type_)
        self._world.replace(type_, [thing async for body in listing if (thing := thing_of(type_, body))])
        self._is_current(type_)
        return str(listing.resourceVersion)

    def _is_current(self, type_: Type) -> None:
        self._problems.pop(type_, None)
        self._on_change()

    async def _watch(self, type_: Type, version: str) -> None:
        """A connection that has died looks like a quiet one, so a long quiet is an error too."""
        async with aclosing(self._server.watch(type_, version)) as changes, asyncio.timeout(None) as quiet:
            while True:
                quiet.reschedule(asyncio.get_running_loop().time() + 2 * api.WATCH_SECONDS)
                change, body = await anext(changes)
                if change == "DELETED":
                    self._world.remove(type_, body["metadata"]["uid"])
                else:
                    self._world.put(type_, body)
                self._on_change()
