"""A second status replica, with tokens and TLS, in front of the shared system."""

import re
import socket
from itertools import islice, product

import grpc
import httpx
import pytest

from sliceq import Client, Refused, SliceqError
from sliceq_status.google import grpc_reflection
from sliceq_status.google.rpcs import BINDINGS
from tests.support.builders import create, location, pool
from tests.support.guarded import Guarded
from tests.support.processes import sliceq

SECRET = "hunter2"


@pytest.fixture(scope="module")
def guarded(system, tmp_path_factory):
    with Guarded(system, tmp_path_factory.mktemp("guarded")) as replica:
        yield replica


@pytest.fixture
def clients(system, guarded):
    at = system.add_location(location({"gpu": pool(1)})).location
    return [guarded.client(user, at) for user in ("seer", "speaker", "ops")]


def refusal(call, *arguments):
    with pytest.raises(Refused) as refused:
        call(*arguments)
    return refused.value.code


def test_every_route_but_the_probes_and_pages_needs_a_token(guarded):
    with httpx.Client(base_url=guarded.url, verify=guarded.trust) as http:
        paths = http.get("/openapi.json").json()["paths"]
        routes = [(method, re.sub(r"{.*?}", "x", path)) for path, methods in paths.items() for method in methods]
        routes += [("get", "/docs/../sliceq/v1/fleet")]
        for headers in ({}, {"authorization": "Bearer wrong"}):
            assert {http.request(*route, headers=headers).status_code for route in routes} == {401}
        assert [http.get(path).status_code for path in ("/healthz", "/readyz", "/metrics", "/docs")] == [200] * 4
    with pytest.raises(SliceqError, match="not trusted"):
        Client(guarded.url, token=guarded.tokens["ops"]).fleet()


def test_a_user_with_one_project_need_not_name_it(guarded, clients):
    guarded.add_user("both", "--project", "vision,speech")
    for user, project in (("speaker", "speech"), ("both", "default"), ("ops", "default")):
        at = clients[0].location
        with Client(guarded.url, location=at, token=guarded.tokens[user], tls_ca=guarded.authority) as client:
            assert client.parent() == f"projects/{project}/locations/{at}"


def test_users_act_only_in_their_projects_and_only_operators_on_the_fleet(system, clients):
    seer, speaker, ops = clients
    seer.owner = "ops"
    name = seer.create("a", "gpu-8").name
    assert seer.get("a").owner == "seer"
    for call in (speaker.release, speaker.renew, speaker.reset, speaker.delete, speaker.why):
        assert refusal(call, name) == 7
    for call in (speaker.submit, speaker.submit_dry_run):
        assert refusal(call, create("b", at=seer.location)) == 7
    assert refusal(seer.set_host, "h1", "DOWN") == refusal(seer.apply_fleet, {"locations": {"new": location()}}) == 7
    assert ops.release(name).state == "SUSPENDED"
    assert [e["data"]["actor"] for e in system.events(seer.location) if "actor" in e["data"]] == ["seer", "ops"]


def test_of_other_projects_requests_only_name_owner_size_and_state_are_seen(system, guarded, clients):
    seer, speaker, _ = clients
    name = seer.create("a", "gpu-8", metadata={"key": SECRET}).name
    assert refusal(seer.submit, create("bad", at=seer.location, body={"spot": SECRET})) == 3
    system.publish(create("bad", at=seer.location, body={"spot": SECRET}))
    speaker.create("b", "gpu-8")
    speaker.project = None
    seen = speaker.get(name)
    assert (seen.owner, seen.node_chips, seen.state, seen.placement, seen.redacted) == ("seer", [8], "ACTIVE", [], True)
    assert [each.redacted for each in speaker.list()] == [True, False]
    theirs, own = (list(islice(each.watch(name, from_start=True), 4)) for each in (speaker, seer))
    assert [event.data["to"] for event in theirs] == [event.data["to"] for event in own]
    assert (SECRET in repr(own), SECRET in repr(theirs)) == (True, False)

    flags = "--url", guarded.url, "--tls-ca", guarded.authority, "-l", seer.location
    printed = [
        sliceq(*words, *flags, env={"SLICEQ_TOKEN": guarded.tokens["speaker"]}) for words in (["list"], ["get", name])
    ]
    assert all("RUNNING" in result.stdout for result in printed), printed
    logs = [worker.log.read_text() for worker in (*system.workers.values(), guarded.process)]
    metrics = httpx.get(f"{guarded.url}/metrics", verify=guarded.trust).text
    assert not any(secret in text for secret in (SECRET, *guarded.tokens.values()) for text in (*logs, metrics))


def test_revoking_a_token_ends_its_open_stream(guarded, clients):
    seer = clients[0]
    leaver = Client(guarded.url, token=guarded.add_user("leaver"), location=seer.location, tls_ca=guarded.authority)
    events = leaver.watch(from_start=True)
    assert next(events).type == "sliceq.fleet-applied.v1"
    guarded.token("revoke", "leaver")
    seer.create("a", "gpu-8")
    assert refusal(next, events) == 16


def test_an_open_instance_serves_no_page_from_elsewhere(system):
    url = f"{system.url}/sliceq/v1"
    for headers in ({"origin": "http://elsewhere.example"}, {"origin": "http://127.0.0.1:1"}, {"origin": "null"}):
        assert httpx.post(f"{url}/requests", json=create("a"), headers=headers).status_code == 403
        assert httpx.get(f"{url}/fleet", headers=headers).status_code == 403
    assert httpx.get(f"{url}/fleet", headers={"origin": system.url}).status_code == 200


def test_an_oversized_body_is_refused_before_it_is_sent(system):
    with socket.create_connection(("127.0.0.1", httpx.URL(system.url).port), 30) as connection:
        connection.sendall(b"POST /sliceq/v1/requests HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99999999\r\n\r\n")
        assert connection.recv(12) == b"HTTP/1.1 413"


def test_every_grpc_method_but_health_demands_a_user(guarded):
    methods = [f"/{binding.service}/{binding.rpc.name}" for binding in BINDINGS]
    methods += [f"/{grpc_reflection.SERVICES[0]}/ServerReflectionInfo", "/unheard.Of/Method"]
    tokens = {"wrong": "UNAUTHENTICATED", guarded.add_user("h1", "--hosts", "h1"): "PERMISSION_DENIED"}
    trust = grpc.ssl_channel_credentials(guarded.authority.read_bytes())
    with grpc.secure_channel(f"127.0.0.1:{guarded.grpc_port}", trust) as channel:
        for method, (token, code) in product(methods, tokens.items()):
            with pytest.raises(grpc.RpcError) as refused:
                channel.unary_unary(method)(b"", metadata=[("authorization", f"Bearer {token}")], timeout=30)
            assert refused.value.code().name == code, method
