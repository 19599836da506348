"""Google's Python clients, unchanged, against the shared system."""

import asyncio

import grpc
import pytest
from google.api_core import exceptions
from google.cloud import tpu_v2, tpu_v2alpha1
from google.protobuf import descriptor_pool, message_factory
from google.protobuf.empty_pb2 import Empty
from google.rpc.error_details_pb2 import ErrorInfo
from googleapiclient.errors import HttpError
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from tests.support.builders import location, pool
from tests.support.google import asking_for, asyncio_client, discovery_client, grpc_client, outcome, rest_client
from tests.support.processes import eventually

VERSIONS = ["v2", "v2alpha1"]


@pytest.fixture(scope="module")
def channel(system):
    with grpc.insecure_channel(system.grpc_addresses["status"]) as opened:
        yield opened


@pytest.fixture(params=[*VERSIONS, "rest"])
def tpu(request, system, channel):
    return rest_client(system.url) if request.param == "rest" else grpc_client(request.param, channel)


def new_parent(system, **pools):
    return f"projects/vision/locations/{system.add_location(location(pools)).location}"


def create(tpu, parent, id_, body, **more):
    return tpu.create_queued_resource({"parent": parent, "queued_resource_id": id_, "queued_resource": body, **more})


def state_of(tpu, name):
    return tpu.get_queued_resource(name=name).state.state.name


def test_a_request_walks_its_lifecycle_and_each_operation_ends_when_its_work_does(system, tpu, tmp_path):
    # The driver does each step only once the test allows it.
    script = f"until rm {tmp_path}/$1 2>/dev/null; do sleep 0.02; done"
    parent = new_parent(system, gpu=pool(1, driver=system.add_driver(tmp_path.name, script)))
    name, node = f"{parent}/queuedResources/a+b%41", f"{parent}/nodes/a+b%41"

    created = create(tpu, parent, "a+b%41", asking_for("gpu-8", labels={"Team_Name": "x"}))
    assert (created.done(), created.metadata.verb, created.metadata.target) == (True, "create", name)
    assert outcome(created).tpu.node_spec[0].node.labels == {"Team_Name": "x"}
    assert (state_of(tpu, name), tpu.get_node(name=node).state.name) == ("PROVISIONING", "CREATING")
    assert outcome(create(tpu, parent, "next", asking_for("gpu-8"))).state.state.name == "WAITING_FOR_RESOURCES"
    outcome(tpu.delete_queued_resource(name=f"{parent}/queuedResources/next"))
    (tmp_path / "start").touch()
    eventually(lambda: state_of(tpu, name) == "ACTIVE")
    ready = tpu.get_node(name=node)
    assert (ready.state.name, ready.health.name, ready.queued_resource) == ("READY", "HEALTHY", name)
    assert [endpoint.ip_address for endpoint in ready.network_endpoints] == ["h1"]

    reset = tpu.reset_queued_resource(name=name)
    assert (reset.done(), tpu.get_node(name=node).state.name) == (False, "RESTARTING")
    (tmp_path / "stop").touch()
    (tmp_path / "start").touch()
    assert "active_data" in outcome(reset).state

    with pytest.raises(exceptions.BadRequest, match="DeleteQueuedResource is not supported when state is ACTIVE"):
        tpu.delete_queued_resource(name=name)
    deleted = tpu.delete_queued_resource({"name": name, "force": True})
    assert (deleted.done(), tpu.get_node(name=node).state.name) == (False, "DELETING")
    assert tpu.get_queued_resource(name=name).state.state_initiator.name == "USER"
    (tmp_path / "stop").touch()
    is_alpha = isinstance(tpu, tpu_v2alpha1.TpuClient)
    assert isinstance(outcome(deleted), tpu_v2alpha1.QueuedResource if is_alpha else Empty)
    for get, gone in ((tpu.get_queued_resource, name), (tpu.get_node, node)):
        with pytest.raises(exceptions.NotFound):
            get(name=gone)
    listed = tpu.list_operations({"name": parent}).operations
    assert {each.operation.name for each in (created, reset, deleted)} < {each.name for each in listed}
    assert [each.done for each in listed] == [True] * 5


def test_a_multislice_request_is_torn_down_by_deleting_each_node(system, tpu):
    parent = new_parent(system, v6e=pool(4))
    several = "multi_node_params" if isinstance(tpu, tpu_v2alpha1.TpuClient) else "multislice_params"
    node = {"accelerator_config": {"type_": "V6E", "topology": "4x4"}}
    body = {"tpu": {"node_spec": [{several: {"node_count": 2, "node_id_prefix": "s"}, "node": node}]}, "spot": {}}
    made = outcome(create(tpu, parent, "job", body))
    assert ([spec.node_id for spec in made.tpu.node_spec], "spot" in made) == (["s-0", "s-1"], True)
    nodes = list(tpu.list_nodes({"parent": parent, "page_size": 1}))
    seen = [(each.accelerator_type, len(each.network_endpoints), each.multislice_node) for each in nodes]
    assert seen == [("v6e-16", 4, True)] * 2
    for each in nodes:
        outcome(tpu.delete_node(name=each.name))
    state = tpu.get_queued_resource(name=made.name).state
    assert (state.state.name, state.state_initiator.name, "suspended_data" in state) == ("SUSPENDED", "USER", True)
    assert list(tpu.list_nodes(parent=parent)) == []
    with pytest.raises(exceptions.NotFound):
        tpu.delete_node(name=f"{parent}/nodes/s-2")


def test_refusals_are_the_calls_own_status_and_later_failures_are_in_the_state(system, tpu):
    parent = new_parent(system, gpu=pool(1))
    first = create(tpu, parent, "a", asking_for("gpu-8"), request_id="one / two")
    assert create(tpu, parent, "a", asking_for("gpu-8"), request_id="one / two").operation.name == first.operation.name
    assert tpu.get_operation({"name": first.operation.name}).response == first.operation.response
    with pytest.raises(exceptions.Conflict, match="queuedResourceId"):
        create(tpu, parent, "a", asking_for("gpu-8"))
    with pytest.raises(exceptions.BadRequest, match="acceleratorType"):
        create(tpu, parent, "b", asking_for("tpu-8"))
    with pytest.raises(exceptions.NotFound, match="nowhere"):
        create(tpu, "projects/vision/locations/nowhere", "b", asking_for("gpu-8"))
    with pytest.raises(exceptions.NotFound):
        tpu.get_operation({"name": f"{parent}/operations/unknown"})
    with pytest.raises(exceptions.MethodNotImplemented, match="StopNode"):
        tpu.stop_node({"name": f"{parent}/nodes/a"})
    late = {**asking_for("gpu-8"), "queueing_policy": {"valid_until_duration": {"nanos": 10**7}}}
    name = outcome(create(tpu, parent, "late", late)).name
    eventually(lambda: state_of(tpu, name) == "FAILED")
    failed = tpu.get_queued_resource(name=name)
    assert (failed.state.failed_data.error.code, bool(failed.state.failed_data.error.message)) == (4, True)
    assert (failed.queueing_policy.valid_until_time - failed.create_time).total_seconds() == 0.01


def test_listings_come_in_pages_and_offer_what_the_fleet_has(system, tpu):
    parent = new_parent(system, v4=pool(16, 4), gpu=pool(chips=2, racks={"g": {"hosts": "g[1-2]"}}))
    names = [outcome(create(tpu, parent, id_, asking_for("v4-8"))).name for id_ in "cab"]
    pages = tpu.list_queued_resources({"parent": parent, "page_size": 2}).pages
    assert [[each.name for each in page.queued_resources] for page in pages] == [names[:2], names[2:]]
    assert set(names) <= {each.name for each in tpu.list_queued_resources(parent="projects/vision/locations/-")}
    assert f"{parent}/nodes/a" in {each.name for each in tpu.list_nodes(parent="projects/vision/locations/-")}
    assert list(tpu.list_queued_resources(parent=parent.replace("vision", "speech"))) == []
    types = [each.type_ for each in tpu.list_accelerator_types({"parent": parent, "page_size": 3})]
    assert types == ["gpu-1", "gpu-2", "gpu-4", "v4-8", "v4-16", "v4-32", "v4-64", "v4-128"]
    (config,) = tpu.get_accelerator_type(name=f"{parent}/acceleratorTypes/v4-32").accelerator_configs
    assert (config.type_.name, config.topology) == ("V4", "2x2x4")
    with pytest.raises(exceptions.NotFound):
        tpu.get_accelerator_type(name=f"{parent}/acceleratorTypes/v4-256")
    versions = list(tpu.list_runtime_versions({"parent": parent, "page_size": 1}))
    assert [each.version for each in versions] == ["default", "tpu-ubuntu2204-base"]
    assert tpu.get_runtime_version(name=versions[1].name) == versions[1]
    assert tpu.get_location({"name": parent}) in tpu.list_locations({"name": "projects/vision"}).locations


def test_the_versions_share_resources_and_name_tiers_in_their_own_way(system, channel):
    parent = new_parent(system, gpu=pool())
    alpha, v2 = grpc_client("v2alpha1", channel), grpc_client("v2", channel)
    made = outcome(create(alpha, parent, "old", {**asking_for("gpu-8"), "best_effort": {}}))
    assert ("best_effort" in made, "spot" in v2.get_queued_resource(name=made.name)) == (True, True)
    made = outcome(create(v2, parent, "new", {**asking_for("gpu-8"), "spot": {}}))
    assert "spot" in alpha.get_queued_resource(name=made.name)
    assert system.client(None).get(made.name).tier == "spot"


@pytest.mark.parametrize("version", VERSIONS)
def test_the_asyncio_client_waits_for_its_operations(system, version):
    parent = new_parent(system, gpu=pool(driver={"kind": "simulated", "startSeconds": 0, "stopSeconds": 0.2}))

    async def use():
        async with grpc.aio.insecure_channel(system.grpc_addresses["status"]) as opened:
            tpu = asyncio_client(version, opened)
            made = await (await create(tpu, parent, "a", asking_for("gpu-16"))).result()
            assert [each.name async for each in await tpu.list_queued_resources(parent=parent)] == [made.name]
            await (await tpu.delete_queued_resource({"name": made.name, "force": True})).result()
            with pytest.raises(exceptions.NotFound):
                await tpu.get_queued_resource(name=made.name)

    asyncio.run(use())


@pytest.mark.parametrize("version", VERSIONS)
def test_the_discovery_client_creates_polls_and_deletes(system, version):
    parent, api = new_parent(system, v5litepod=pool()), discovery_client(version, system.url)
    body = {"tpu": {"nodeSpec": {"nodeId": "n", "node": {"acceleratorType": "v5litepod-8"}}}}
    operation = api.queuedResources().create(parent=parent, queuedResourceId="a", body=body).execute()
    assert api.operations().get(name=operation["name"]).execute() == operation
    assert operation["response"]["@type"] == f"type.googleapis.com/google.cloud.tpu.{version}.QueuedResource"
    (listed,) = api.queuedResources().list(parent=parent).execute()["queuedResources"]
    assert listed["state"] == {"state": "ACTIVE", "activeData": {}}
    assert len(api.nodes().get(name=f"{parent}/nodes/n").execute()["networkEndpoints"]) == 1
    assert api.queuedResources().delete(name=listed["name"], force=True).execute()["done"]
    assert api.queuedResources().list(parent=parent).execute() == {}
    with pytest.raises(HttpError, match="404"):
        api.queuedResources().get(name=listed["name"]).execute()


def test_what_a_producer_put_in_a_node_breaks_nobodys_listing(system, tpu):
    ours = system.add_location(location())
    parent = f"projects/vision/locations/{ours.location}"
    node = {"description": 5, "tags": [{}], "state": "?", "dataDisks": 3, "network_config": {"network": "n"}, "x": 1}
    body = asking_for("gpu-8", **node)
    ours.submit({"create": {"parent": parent, "queuedResourceId": "a", "queuedResource": body}})
    (listed,) = tpu.list_queued_resources(parent=parent)
    assert listed.tpu.node_spec[0].node.network_config.network == "n"
    assert [each.state.name for each in tpu.list_nodes(parent=parent)] == ["READY"]
    assert len(tpu.list_operations({"name": parent}).operations) == 1


def test_the_largest_request_still_fits_a_grpc_reply(system, channel):
    parent, tpu = new_parent(system, gpu=pool(32)), grpc_client("v2", channel)
    body = asking_for("gpu-1", metadata={"startup-script": "x" * 250_000})
    body["tpu"]["node_spec"][0]["multislice_params"] = {"node_count": 256}
    assert len(outcome(create(tpu, parent, "a", body)).tpu.node_spec) == 256
    assert next(iter(tpu.list_nodes(parent=parent).pages)).next_page_token


def test_bad_grpc_input_is_an_invalid_argument(system, channel):
    tpu, parent = grpc_client("v2", channel), new_parent(system, gpu=pool())
    with pytest.raises(grpc.RpcError) as garbage:
        channel.unary_unary("/google.cloud.tpu.v2.Tpu/GetNode")(b"\xff\xff")
    assert garbage.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    endless = {**asking_for("gpu-8"), "queueing_policy": {"valid_until_time": {"seconds": 2**60}}}
    for call, request, field in [
        (tpu.get_node, {"name": "nodes/a"}, "name"),
        (tpu.delete_queued_resource, {}, "name"),
        (tpu.list_nodes, {"parent": parent, "page_size": -1}, "pageSize"),
        (tpu.create_queued_resource, {"parent": parent}, "queuedResource"),
        (tpu.create_queued_resource, {"parent": parent, "queued_resource": endless}, "valid_until_time"),
    ]:
        with pytest.raises(exceptions.InvalidArgument, match=field):
            call(request)


def test_health_and_reflection_serve_a_client_that_knows_no_types(system, channel):
    health, request = health_pb2_grpc.HealthStub(channel), health_pb2.HealthCheckRequest()
    assert health.Check(request).status == next(health.Watch(request)).status == health_pb2.HealthCheckResponse.SERVING
    database = ProtoReflectionDescriptorDatabase(channel)
    types = descriptor_pool.DescriptorPool(database)
    services = {name: types.FindServiceByName(name) for name in database.get_services()}
    assert {"google.longrunning.Operations", "google.cloud.location.Locations"} < services.keys()
    parent = new_parent(system, gpu=pool(1, 1))
    for package in (tpu_v2, tpu_v2alpha1):
        service = services[f"{package.__name__.replace('_', '.')}.Tpu"]
        method = service.FindMethodByName("ListAcceleratorTypes")
        ask, reply = (message_factory.GetMessageClass(each) for each in (method.input_type, method.output_type))
        call = channel.unary_unary(f"/{service.full_name}/{method.name}", ask.SerializeToString, reply.FromString)
        assert [each.name for each in call(ask(parent=parent)).accelerator_types] == [
            f"{parent}/acceleratorTypes/gpu-1"
        ]


def test_a_node_is_updated_as_far_as_the_mask_says(system, tpu):
    parent = new_parent(system, gpu=pool(1))
    name = outcome(create(tpu, parent, "a", asking_for("gpu-8", labels={"old": "1"}, description="d", tags=["t"]))).name
    node = {"name": f"{parent}/nodes/a", "labels": {"Team_Name": "x"}, "description": "not in the mask"}
    operation = tpu.update_node({"node": node, "update_mask": {"paths": ["labels", "tags"]}})
    assert (operation.metadata.verb, operation.metadata.target) == ("update", node["name"])
    for got in (outcome(operation), tpu.get_node(name=node["name"])):
        assert (got.labels, got.tags, got.description) == ({"Team_Name": "x"}, [], "d")
    assert tpu.get_queued_resource(name=name).tpu.node_spec[0].node.labels == {"old": "1"}
    outcome(tpu.delete_node(name=node["name"]))
    assert tpu.get_operation({"name": operation.operation.name}).done
    with pytest.raises(exceptions.NotFound):
        tpu.update_node({"node": node, "update_mask": {"paths": ["labels"]}})


def test_a_refusal_and_a_failure_carry_their_reason_in_details(system, tpu):
    parent = new_parent(system, gpu=pool(1))
    (detail,) = outcome(create(tpu, parent, "a", asking_for("gpu-16"))).state.failed_data.error.details
    assert ErrorInfo.FromString(detail.value) == ErrorInfo(
        reason="UNSATISFIABLE", domain="sliceq", metadata={"reason": "NEVER_FITS"}
    )
    with pytest.raises(exceptions.Conflict) as refused:
        create(tpu, parent, "a", asking_for("gpu-8"))
    assert (refused.value.reason, refused.value.domain) == ("ALREADY_EXISTS", "sliceq")
    assert dict(refused.value.metadata) == {"reason": "NAME_TAKEN", "field": "queuedResourceId"}
