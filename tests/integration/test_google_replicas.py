"""Google's API on further status replicas: one with tokens and TLS, and one that is given no gRPC port."""

import contextlib
import json
import socket

import grpc
import httplib2
import pytest
from google.api_core import exceptions
from googleapiclient.errors import HttpError
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from sliceq.runtime.ports import GRPC_PORT, free_ports
from sliceq_cli.stack.children import Child, stop_together
from tests.support.builders import location, pool
from tests.support.google import asking_for, discovery_client, grpc_client, outcome, rest_client
from tests.support.guarded import Guarded
from tests.support.processes import SLICEQ, eventually, is_ready, sliceq

SECRET = "hunter2"


@pytest.fixture(scope="module")
def guarded(system, tmp_path_factory):
    with Guarded(system, tmp_path_factory.mktemp("guarded")) as replica:
        yield replica


def channel_to(guarded, token=None):
    credentials = grpc.ssl_channel_credentials(guarded.authority.read_bytes())
    if token:
        credentials = grpc.composite_channel_credentials(credentials, grpc.access_token_call_credentials(token))
    return grpc.secure_channel(f"127.0.0.1:{guarded.grpc_port}", credentials)


@pytest.fixture
def parent(system, guarded):
    at = system.add_location(location({"gpu": pool(1)})).location
    return f"projects/vision/locations/{guarded.client('seer', at).location}"


@pytest.mark.parametrize("token", [None, "wrong"])
def test_every_grpc_call_but_health_needs_tls_and_a_token(guarded, parent, token):
    with channel_to(guarded, token) as channel:
        tpu = grpc_client("v2", channel)
        for call in (tpu.list_nodes, tpu.stop_node, tpu.get_operation, tpu.list_locations, tpu.create_queued_resource):
            with pytest.raises(exceptions.Unauthenticated):
                call({})
        with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
            ProtoReflectionDescriptorDatabase(channel).get_services()
        assert health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest()).status == 1
    with grpc.insecure_channel(f"127.0.0.1:{guarded.grpc_port}") as plain, pytest.raises(exceptions.ServiceUnavailable):
        grpc_client("v2", plain).list_nodes(parent=parent)


def test_of_other_projects_only_name_size_and_state_are_seen(system, guarded, parent, monkeypatch):
    with channel_to(guarded, guarded.tokens["seer"]) as own, channel_to(guarded, guarded.tokens["speaker"]) as other:
        seer, speaker = grpc_client("v2alpha1", own), grpc_client("v2alpha1", other)
        for id_, type_ in (("failed", "gpu-16"), ("a", "gpu-8")):
            body = {**asking_for(type_, metadata={"key": SECRET}), "spot": {}}
            made = seer.create_queued_resource(parent=parent, queued_resource_id=id_, queued_resource=body)
        name, node = outcome(made).name, f"{parent}/nodes/a"
        assert system.client(None).get(name).owner == "seer"
        assert seer.get_node(name=node).metadata == {"key": SECRET}

        failed, seen = speaker.list_queued_resources(parent=parent)
        assert failed.state.failed_data.error.message == "only project vision may see why"
        outline = {"parent": parent, "node_id": "a", "node": {"accelerator_type": "gpu-8"}}
        state = {"state": "ACTIVE", "active_data": {}}
        assert seen == speaker.get_queued_resource(name=name)
        assert seen == type(seen)(name=name, state=state, tpu={"node_spec": [outline]})
        (seen,) = speaker.list_nodes(parent=parent)
        assert seen == speaker.get_node(name=node)
        assert seen == type(seen)(
            name=node, accelerator_type="gpu-8", state="READY", queued_resource=name, api_version="V2_ALPHA1"
        )
        with pytest.raises(exceptions.PermissionDenied):
            speaker.update_node(node={"name": node}, update_mask={"paths": ["labels"]})
        everywhere = {"name": parent.replace("vision", "-")}
        assert [len(each.list_operations(everywhere).operations) for each in (seer, speaker)] == [2, 0]
        for call, request in [
            (speaker.get_operation, {"name": made.operation.name}),
            (speaker.list_operations, {"name": parent}),
            (speaker.delete_node, {"name": node}),
            (speaker.reset_queued_resource, {"name": name}),
            (speaker.delete_queued_resource, {"name": name, "force": True}),
            (speaker.create_queued_resource, {"parent": parent, "queued_resource": body}),
        ]:
            with pytest.raises(exceptions.PermissionDenied):
                call(request)

    for variable in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.setenv(variable, str(guarded.authority))
    polls = rest_client(guarded.url, guarded.tokens["seer"]).transport.operations_client
    assert polls.get_operation(made.operation.name).done
    for user, metadata in (("seer", {"key": SECRET}), ("speaker", {})):
        assert rest_client(guarded.url, guarded.tokens[user]).get_node(name=node).metadata == metadata
        api = discovery_client("v2alpha1", guarded.url, httplib2.Http(ca_certs=str(guarded.authority)))
        listing = api.queuedResources().list(parent=parent)
        with pytest.raises(HttpError, match="401"):
            listing.execute()
        listing.headers["authorization"] = f"Bearer {guarded.tokens[user]}"
        assert (SECRET in json.dumps(listing.execute())) == bool(metadata)


def test_a_new_replica_has_earlier_operations_and_finds_a_port_if_the_usual_one_is_taken(system, tmp_path):
    parent = f"projects/vision/locations/{system.add_location(location()).location}"
    with grpc.insecure_channel(system.grpc_addresses["status"]) as channel:
        made = grpc_client("v2alpha1", channel).create_queued_resource(
            {"parent": parent, "queued_resource": asking_for("gpu-8"), "request_id": "mine"}
        )
    (port,) = free_ports(1)
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # then it is taken already
            stack.enter_context(socket.create_server(("127.0.0.1", GRPC_PORT)))
        replica = Child(
            "status", [SLICEQ, "serve", "status", *system.kafka_flags, "--port", str(port)], tmp_path / "log"
        )
        stack.callback(stop_together, [replica])
        eventually(lambda: is_ready(f"http://127.0.0.1:{port}"))
        lines = [json.loads(line) for line in replica.log.read_text().splitlines() if "gRPC" in line]
        # Another program may have let the usual port go meanwhile.
        assert [line["level"] for line in lines[:-1]] == ([] if lines[-1]["grpcPort"] == GRPC_PORT else ["warning"])
        channel = stack.enter_context(grpc.insecure_channel(f"127.0.0.1:{lines[-1]['grpcPort']}"))
        assert grpc_client("v2", channel).get_operation({"name": made.operation.name}) == made.operation


def test_a_grpc_port_that_was_asked_for_and_is_taken_is_one_sentence(system):
    taken = system.grpc_addresses["status"].rpartition(":")[2]
    result = sliceq("serve", "status", *system.kafka_flags, "--port", *free_ports(1), "--grpc-port", taken)
    sentence = f"Error: Port {taken} is in use; stop what listens there, or choose another --grpc-port.\n"
    assert (result.returncode, result.stderr) == (1, sentence)
