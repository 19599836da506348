"""Status and clients that send too much, read too little, or are under way when it stops."""

import contextlib
import http.client
import json
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import grpc
import httpx
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from sliceq import Client
from tests.support.builders import create, location, name_of
from tests.support.google import asking_for, grpc_client
from tests.support.processes import eventually
from tests.support.system import SERVICES, System, read_topic

MEGABYTE = b" " * 1_000_000


@pytest.mark.parametrize("length", [{"content-length": "50000000"}, {}], ids=["stated", "chunked"])
@pytest.mark.parametrize("path", ["/sliceq/v1/requests", "/v2/projects/p/locations/l/queuedResources"])
def test_a_client_that_sends_all_of_a_huge_body_before_it_reads_gets_413(system, path, length):
    with contextlib.closing(http.client.HTTPConnection(system.url.removeprefix("http://"), timeout=30)) as connection:
        connection.request("POST", path, [MEGABYTE] * 50, {"connection": "close", **length})
        response = connection.getresponse()
        assert response.status == 413
        assert "size limit of 4096 KiB" in json.load(response)["error"]["message"]


def connect(url, request):
    """A client that reads only when the test does."""
    client = socket.socket()
    client.settimeout(30)
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    client.connect(("127.0.0.1", httpx.URL(url).port))
    client.sendall(f"{request}\r\nhost: 127.0.0.1\r\n\r\n".encode())
    return client


def test_the_413_does_not_wait_for_the_body(system):
    with connect(system.url, "POST /sliceq/v1/requests HTTP/1.1\r\ncontent-length: 50000000") as client:
        assert client.recv(12) == b"HTTP/1.1 413"


def test_on_sigterm_readiness_fails_waits_end_and_writes_in_flight_are_answered(kafka, tmp_path):
    with System(kafka, tmp_path) as system, contextlib.ExitStack() as stack:
        system.start(*SERVICES)
        client, url = system.add_location(location(), "lab"), system.url
        seq = client.create("held", "gpu-8").seq
        for n in range(5):  # more than the buffers of a stream that is never read
            client.create(f"large-{n}", "gpu-64", metadata={"k": "x" * 200_000})
        stack.enter_context(connect(url, "GET /sliceq/v1/watch?after=start HTTP/1.1"))
        poll = stack.enter_context(connect(url, f"GET /sliceq/v1/{name_of('held')}?seq={seq}&waitSeconds=60 HTTP/1.1"))
        stream = stack.enter_context(httpx.stream("GET", f"{url}/sliceq/v1/watch", timeout=30))
        channel = stack.enter_context(grpc.insecure_channel(system.grpc_addresses["status"]))
        health = HealthStub(channel).Watch(HealthCheckRequest())
        assert next(health).status == HealthCheckResponse.SERVING
        tpu, threads = grpc_client("v2", channel), stack.enter_context(ThreadPoolExecutor())
        tpu.list_nodes(parent="projects/vision/locations/lab")

        admission, status = system.workers["admission"].process, system.workers["status"].process
        admission.send_signal(signal.SIGSTOP)
        by_http = threads.submit(Client(url, retry_seconds=0).submit, create("by-http"))
        asked = {"parent": "projects/vision/locations/lab", "queued_resource_id": "by-grpc"}
        by_grpc = threads.submit(tpu.create_queued_resource, {**asked, "queued_resource": asking_for("gpu-8")})
        eventually(lambda: sum(b"by-" in (each.key or b"") for each in read_topic(system.cluster, "requests")) == 2)
        probe = stack.enter_context(httpx.Client())
        status.terminate()

        assert poll.recv(12) == b"HTTP/1.1 200"
        assert probe.get(f"{url}/readyz").text == "stopping\n"
        stream.read()
        assert [each.status for each in health] == [HealthCheckResponse.NOT_SERVING]
        admission.send_signal(signal.SIGCONT)
        assert (by_http.result()["state"], by_grpc.result().done()) == ("ACTIVE", True)
        assert status.wait(30) == 0
        assert "were cut off" not in system.workers["status"].log.read_text()
