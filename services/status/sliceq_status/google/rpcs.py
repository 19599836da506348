"""The table of RPCs, from which both fronts and gRPC's reflection are made."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from sliceq.model.errors import Code, Refused, quoted
from sliceq.parsing.documents import Document, validate
from sliceq.parsing.request_ids import JsonObject
from sliceq_status.google.messages import OPERATION, Version
from sliceq_status.google.requests import Create, Delete, DeleteNode, Listing, Named, NamedListing, UpdateNode
from sliceq_status.google.service import Call, TpuService

TPU = "Tpu"
OPERATIONS = "google.longrunning.Operations"
LOCATIONS = "google.cloud.location.Locations"


class Rpc(NamedTuple):
    name: str
    reply: str
    route: str
    """The HTTP method and path. What stands between angle brackets is the request's `parent` or `name`."""
    request: type[Document]
    method: Callable[[TpuService, Call, Any], Awaitable[JsonObject]]
    grpc_service: str = TPU

    async def answer(self, service: TpuService, call: Call, request: JsonObject) -> JsonObject:
        service.catalog.require_caught_up()
        return await self.method(service, call, validate(self.request, request))


PARENT = "projects/{project}/locations/{location}"
_QUEUED = f"{PARENT}/queuedResources/{{id}}"
_NODE = f"{PARENT}/nodes/{{id}}"
_S = TpuService

# fmt: off
RPCS = [
    Rpc("CreateQueuedResource", OPERATION, f"POST <{PARENT}>/queuedResources", Create, _S.create_queued_resource),
    Rpc("GetQueuedResource", "QueuedResource", f"GET <{_QUEUED}>", Named, _S.get_queued_resource),
    Rpc("ListQueuedResources", "ListQueuedResourcesResponse", f"GET <{PARENT}>/queuedResources", Listing,
        _S.list_queued_resources),
    Rpc("DeleteQueuedResource", OPERATION, f"DELETE <{_QUEUED}>", Delete, _S.delete_queued_resource),
    Rpc("ResetQueuedResource", OPERATION, f"POST <{_QUEUED}>:reset", Named, _S.reset_queued_resource),
    Rpc("GetNode", "Node", f"GET <{_NODE}>", Named, _S.get_node),
    Rpc("ListNodes", "ListNodesResponse", f"GET <{PARENT}>/nodes", Listing, _S.list_nodes),
    Rpc("DeleteNode", OPERATION, f"DELETE <{_NODE}>", DeleteNode, _S.delete_node),
    Rpc("UpdateNode", OPERATION, f"PATCH <{_NODE}>", UpdateNode, _S.update_node),
    Rpc("GetAcceleratorType", "AcceleratorType", f"GET <{PARENT}/acceleratorTypes/{{id}}>", Named,
        _S.get_accelerator_type),
    Rpc("ListAcceleratorTypes", "ListAcceleratorTypesResponse", f"GET <{PARENT}>/acceleratorTypes", Listing,
        _S.list_accelerator_types),
    Rpc("GetRuntimeVersion", "RuntimeVersion", f"GET <{PARENT}/runtimeVersions/{{id}}>", Named,
        _S.get_runtime_version),
    Rpc("ListRuntimeVersions", "ListRuntimeVersionsResponse", f"GET <{PARENT}>/runtimeVersions", Listing,
        _S.list_runtime_versions),
    Rpc("GetOperation", OPERATION, f"GET <{PARENT}/operations/{{id}}>", Named, _S.get_operation, OPERATIONS),
    Rpc("ListOperations", "ListOperationsResponse", f"GET <{PARENT}>/operations", NamedListing,
        _S.list_operations, OPERATIONS),
    Rpc("GetLocation", "Location", f"GET <{PARENT}>", Named, _S.get_location, LOCATIONS),
    Rpc("ListLocations", "ListLocationsResponse", "GET <projects/{project}>/locations", NamedListing,
        _S.list_locations, LOCATIONS),
]
# fmt: on

UNIMPLEMENTED_ROUTES = {
    "CreateNode": f"POST {PARENT}/nodes",
    "StopNode": f"POST {_NODE}:stop",
    "StartNode": f"POST {_NODE}:start",
    "GetGuestAttributes": f"POST {_NODE}:getGuestAttributes",
    "SimulateMaintenanceEvent": f"POST {_NODE}:simulateMaintenanceEvent",
    "PerformMaintenance": f"POST {_NODE}:performMaintenance",
    "PerformMaintenanceQueuedResource": f"POST {_QUEUED}:performMaintenanceQueuedResource",
    "GetMaintenanceInfo": f"GET {_QUEUED}:getMaintenanceInfo",
    "ListReservations": f"GET {PARENT}/reservations",
    "GenerateServiceIdentity": f"POST {PARENT}:generateServiceIdentity",
    "DeleteOperation": f"DELETE {PARENT}/operations/{{id}}",
    "CancelOperation": f"POST {PARENT}/operations/{{id}}:cancel",
}


def unimplemented(name: str) -> Refused:
    return Refused(Code.UNIMPLEMENTED, f"sliceq does not implement {quoted(name)}; it serves queued resources")


class Binding(NamedTuple):
    """An RPC as one gRPC service has it."""

    rpc: Rpc
    service: str
    version: Version | None

    @property
    def request_type(self) -> str:
        return self._in_package(f"{self.rpc.name}Request")

    @property
    def reply_type(self) -> str:
        return self._in_package(self.rpc.reply)

    def _in_package(self, type_: str) -> str:
        return type_ if "." in type_ else f"{self.service.rpartition('.')[0]}.{type_}"


BINDINGS = [
    *(Binding(rpc, f"{each.package}.{TPU}", each) for each in Version for rpc in RPCS if rpc.grpc_service == TPU),
    *(Binding(rpc, rpc.grpc_service, None) for rpc in RPCS if rpc.grpc_service != TPU),
]
