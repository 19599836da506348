"""The JSON that the console reads. These routes are internal, and change with its pages."""

from collections.abc import Hashable
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from sliceq.runtime.clock import now
from sliceq_status.access.caller import Caller
from sliceq_status.access.demands import User
from sliceq_status.console import fleet_map, host_details, listing, queues, request_details, schedule, totals
from sliceq_status.console.board import Json
from sliceq_status.console.board_cache import Boards, View
from sliceq_status.console.replies import respond
from sliceq_status.console.search import Search
from sliceq_status.store.catalog import Catalog
from sliceq_status.store.insights import Insights


def _reader(caller: Caller) -> Caller:
    """Without a name, so that all who may read the same share one answer."""
    return Caller(None, caller.projects, caller.is_operator)


class _Routes:
    def __init__(self, boards: Boards) -> None:
        self._boards = boards

    async def _show(self, request: Request, view: View, *arguments: Hashable) -> Response:
        answer = await self._boards.answer(request.path_params["location"], view, *arguments)
        return respond(request, answer, "application/json", {"Cache-Control": "no-store"})

    async def summary(self, request: Request, _: User) -> Response:
        return await self._show(request, totals.summary)

    async def queues(self, request: Request, _: User) -> Response:
        return await self._show(request, queues.queues)

    async def requests(self, request: Request, caller: User, filters: Annotated[listing.Filters, Query()]) -> Response:
        return await self._show(request, listing.requests, filters, _reader(caller))

    async def request(self, request: Request, caller: User, name: str) -> Response:
        return await self._show(request, request_details.request, name, _reader(caller))

    async def projects(self, request: Request, caller: User, search: Annotated[Search, Query()]) -> Response:
        return await self._show(request, totals.projects, search, _reader(caller))

    async def map(self, request: Request, _: User, pool: str) -> Response:
        return await self._show(request, fleet_map.pool_map, pool)

    async def host(self, request: Request, _: User, name: str) -> Response:
        return await self._show(request, host_details.host, name)

    async def hosts(self, request: Request, _: User, search: Annotated[Search, Query()]) -> Response:
        return await self._show(request, fleet_map.find_hosts, search)

    async def schedule(self, request: Request, _: User) -> Response:
        return await self._show(request, schedule.periods)


def console_routes(catalog: Catalog, insights: Insights) -> APIRouter:
    router = APIRouter(prefix="/console/locations", include_in_schema=False)
    it = _Routes(Boards(catalog, insights))

    @router.get("")
    async def locations(_: User) -> Json:
        return {"locations": list(catalog.fleets()), "now": now()}

    routes = it.summary, it.queues, it.requests, it.request, it.projects, it.map, it.host, it.hosts, it.schedule
    for route in routes:
        router.add_api_route(f"/{{location}}/{route.__name__}", route)
    return router
