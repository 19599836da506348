"""Routes that read the table."""

import re
from collections.abc import Callable
from typing import Annotated

import msgspec
from fastapi import APIRouter, Query, Response

from sliceq.client.fleet_views import fleets_json, for_released_clients
from sliceq.client.views import CallerView, FleetView, HostList, ResourcePage, ResourceView
from sliceq.model import limits
from sliceq.model.errors import Code, Refused, quoted
from sliceq.model.lifecycle import State
from sliceq.model.names import ANY, Name
from sliceq.model.records import Record
from sliceq.model.resource import Resource
from sliceq.runtime.stopping import wait_unless_stopping
from sliceq_status.access.caller import Caller
from sliceq_status.access.middleware import Who
from sliceq_status.api.errors import refuse_if_stopping
from sliceq_status.catalog import Catalog, Cursor, resource_key

_DEFAULT_PAGE = 1000
_LARGEST_PAGE = 10_000
_PAGE_BYTES = 8 * limits.MIB
_LONGEST_WAIT_SECONDS = 60

_PAGE_TOKEN = re.compile(rf"([0-9]{{1,18}})\.((?:[0-9a-f]{{2}}){{1,{limits.ID_LENGTH}}})")
_COLLECTION = "/projects/{project}/locations/{location}/queuedResources"


def _states(texts: list[str]) -> set[State]:
    names = {name.strip().upper() for text in texts for name in text.split(",") if name.strip()}
    if unknown := names.difference(State):
        raise Refused(Code.INVALID_ARGUMENT, f"state: {quoted(min(unknown))} is unknown; use: {', '.join(State)}")
    return set(map(State, names)) or set(State)


def _token(resource: Resource) -> str:
    return f"{resource.first_seq}.{resource_key(resource.name).location.encode().hex()}"


def _cursor(token: str) -> Cursor | None:
    if not token:
        return None
    if not (match := _PAGE_TOKEN.fullmatch(token)):
        raise Refused(Code.INVALID_ARGUMENT, "pageToken: not a token from this server; pass nextPageToken unchanged")
    return bytes.fromhex(match[2]).decode("latin-1"), int(match[1])


def _page(
    catalog: Catalog, caller: Caller, location: str, is_wanted: Callable[[Resource], bool], size: int, token: str
) -> bytes:
    items: list[msgspec.Raw] = []
    length, last, next_token = 0, None, ""
    for resource in catalog.resources(location, _cursor(token)):
        if is_wanted(resource):
            if last and (len(items) == size or length > _PAGE_BYTES):
                next_token = _token(last)
                break
            items.append(msgspec.Raw(caller.view_of(resource).model_dump_json()))
            length, last = length + len(items[-1]), resource
    return msgspec.json.encode({"queuedResources": items, "nextPageToken": next_token})


async def _who(caller: Who) -> CallerView:
    return CallerView(name=caller.name, projects=sorted(caller.projects), operator=caller.is_operator)


def read_routes(catalog: Catalog) -> APIRouter:
    router = APIRouter()
    router.add_api_route("/caller", _who, operation_id="getCaller", summary="Get your own name and rights")

    @router.get(_COLLECTION + "/{id}", operation_id="getQueuedResource", summary="Get a request")
    async def get(
        caller: Who,
        project: str,
        location: str,
        id: str,
        seq: Annotated[int | None, Query(description="Wait until the request's `seq` is not this")] = None,
        wait: Annotated[float, Query(alias="waitSeconds", ge=0, le=_LONGEST_WAIT_SECONDS)] = 20,
    ) -> ResourceView:
        def has_changed(record: Record | None) -> bool:
            return not isinstance(record, Resource) or record.last_seq != seq

        name = str(Name(project, location, id))
        if seq is not None:
            refuse_if_stopping()
            await wait_unless_stopping(catalog.until(resource_key(name), has_changed), wait)
        resource = catalog.resource(name)
        if resource is None:
            raise Refused(Code.NOT_FOUND, f"{name[:500]} was not found")
        return caller.view_of(resource)

    @router.get(_COLLECTION, operation_id="listQueuedResources", summary="List requests", response_model=ResourcePage)
    async def list_(
        caller: Who,
        project: str,
        location: str,
        state: Annotated[list[str], Query(description="Only these states; repeat it, or use commas")] = [],  # noqa: B006
        owner: Annotated[str | None, Query(description="Only this owner's")] = None,
        page_size: Annotated[int, Query(alias="pageSize", ge=0)] = _DEFAULT_PAGE,
        page_token: Annotated[str, Query(alias="pageToken")] = "",
    ) -> Response:
        """By location, then in order of creation. A project or location of `-` means all."""
        if location != ANY:
            catalog.fleet(location)
        size = min(page_size or _DEFAULT_PAGE, _LARGEST_PAGE)
        states = _states(state)

        def is_wanted(resource: Resource) -> bool:
            return resource.state in states and project in (ANY, resource.project) and owner in (None, resource.owner)

        return Response(_page(catalog, caller, location, is_wanted, size, page_token), media_type="application/json")

    @router.get("/fleet", operation_id="getFleet", summary="Get the fleet")
    async def fleet(_: Who) -> FleetView:
        return FleetView(locations=for_released_clients(fleets_json(catalog.fleets())))

    @router.get("/locations/{location}/hosts", operation_id="listHosts", summary="List hosts")
    async def hosts(_: Who, location: str) -> HostList:
        """A location of `-` means all."""
        locations = catalog.fleets() if location == ANY else [location]
        return HostList(hosts=[host for name in locations for host in catalog.hosts(name)])

    return router
