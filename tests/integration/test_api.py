from itertools import islice

import httpx
import pytest
from httpx_sse import connect_sse

from sliceq import Code, Ended, Refused, TimedOut
from tests.support.builders import create, location, name_of, pool
from tests.support.processes import eventually, metric


@pytest.fixture
def http(system):
    with httpx.Client(base_url=f"{system.url}/sliceq/v1/", timeout=30) as client:
        yield client


def test_a_read_after_a_write_sees_it(system):
    client = system.add_location(location())
    for number in range(10):
        created = client.create(f"r{number}", "gpu-2")
        assert client.get(f"r{number}") == created
        assert client.delete(f"r{number}", force=True).state == "DELETING"
        with pytest.raises(Refused, match="not found"):
            client.get(f"r{number}")


def test_a_resource_has_the_documented_shape(system, http):
    at = system.add_location(location()).location
    body = http.post("requests", json={"owner": "researcher", **create("a+b%41", "gpu-2", at=at)}).json()
    assert body == http.get(name_of("a%2Bb%2541", at=at)).json()
    assert {key: body[key] for key in ("name", "uid", "state", "tier", "owner", "attempt", "placement")} == {
        "name": name_of("a+b%41", at=at),
        "uid": f"{at}/2",
        "state": "ACTIVE",
        "tier": "on-demand",
        "owner": "researcher",
        "attempt": 1,
        "placement": [{"node": "a+b%41", "host": "h1", "chips": [0, 1]}],
    }
    assert [step["state"] for step in body["history"]] == ["CREATING", "ACCEPTED", "PROVISIONING", "ACTIVE"]
    assert body["queuedResource"]["tpu"] == {"nodeSpec": [{"node": {"acceleratorType": "gpu-2"}}]}


def test_a_retry_gives_the_same_resource_and_another_body_is_refused(system):
    client = system.add_location(location())
    assert client.create("a", "gpu-8", request_id="r").uid == client.create("a", "gpu-8", request_id="r").uid
    with pytest.raises(Refused, match="requestId") as refused:
        client.create("b", "gpu-8", request_id="r")
    assert refused.value.code is Code.INVALID_ARGUMENT


def test_every_failure_has_googles_error_body(system, http):
    at = system.add_location(location()).location
    http.post("requests", json=create("a", at=at))
    listing = f"projects/-/locations/{at}/queuedResources"
    for response, status, words in [
        (http.post("requests", content=b"{"), "400 INVALID_ARGUMENT", "not valid JSON"),
        (
            http.post("requests", json=create("b", at=at, metadata={"x": "x" * 300_000})),
            "400 INVALID_ARGUMENT",
            "256 KiB",
        ),
        (http.post("requests", json=create("b", at="nowhere")), "404 NOT_FOUND", "nowhere"),
        (http.post("requests", json=create("a", at=at)), "409 ALREADY_EXISTS", "already exists"),
        (http.post("requests", json={"delete": {"name": name_of("a", at=at)}}), "400 FAILED_PRECONDITION", "force"),
        (http.get(listing, params={"state": "BUSY"}), "400 INVALID_ARGUMENT", "WAITING_FOR_RESOURCES"),
        (http.get(listing, params={"pageSize": "x"}), "400 INVALID_ARGUMENT", "pageSize"),
        (http.get(listing, params={"pageToken": "x"}), "400 INVALID_ARGUMENT", "pageToken"),
        (http.get("watch", params={"after": "9"}), "400 INVALID_ARGUMENT", "after"),
        (http.get("nothing"), "404 NOT_FOUND", "/docs"),
    ]:
        error = response.json()["error"]
        assert f"{error['code']} {error['status']}" == status == f"{response.status_code} {error['status']}"
        assert words in error["message"]


def test_paging_misses_nothing_even_when_the_last_item_seen_is_deleted(system, http):
    client = system.add_location(location({"gpu": pool(2)}))
    for id_ in "edcba":
        client.create(id_, "gpu-8")
    listing = f"projects/-/locations/{client.location}/queuedResources"
    first = http.get(listing, params={"pageSize": 2, "state": "waiting_for_resources"}).json()
    client.delete("b")
    second = http.get(listing, params={"pageSize": 2, "pageToken": first["nextPageToken"]}).json()
    assert [each["name"][-1] for page in (first, second) for each in page["queuedResources"]] == ["c", "b", "a"]
    assert second["nextPageToken"] == ""


def test_watch_resumes_with_no_gap_and_no_repeat(system, http):
    client = system.add_location(location())
    with connect_sse(http, "GET", "watch", params={"location": client.location}) as stream:
        client.create("a", "gpu-8")
        seen = list(islice((message for message in stream.iter_sse() if message.data), 2))
    client.release("a")
    resumed = {"params": {"location": client.location}, "headers": {"last-event-id": seen[-1].id}}
    with connect_sse(http, "GET", "watch", **resumed) as stream:
        seen += islice((message for message in stream.iter_sse() if message.data), 4)
    assert [message.json() for message in seen] == system.events(client.location)[1:]


def test_wait_ends_with_the_state_with_the_end_or_with_the_time(system):
    client = system.add_location(location({"gpu": pool(1)}))
    client.create("holder", "gpu-8")
    client.create("impatient", "gpu-8", valid_until=0.5)
    client.create("next", "gpu-8")
    with pytest.raises(TimedOut):
        client.wait("next", timeout=0.1)
    with pytest.raises(Ended, match="EXPIRED"):
        client.wait("impatient")
    assert client.wait("next", on_change=lambda _: client.release("holder")).hosts == ["h1"]


def test_metrics_show_the_queue_the_chips_and_each_transition(system):
    client = system.add_location(location({"gpu": pool(3)}))
    client.set_host("h3", "DOWN")
    client.create("a", "gpu-2", max_run=0.3)
    client.wait("a", "SUSPENDED")
    client.create("b", "gpu-2")
    client.create("c", "gpu-24")

    def value(name, **labels):
        return metric(system.url, f"sliceq_{name}", location=client.location, **labels)

    assert [value("queue_depth", tier=tier) for tier in ("on-demand", "spot", "reserved")] == [1, 0, 0]
    assert [value("chips", state=state) for state in ("free", "held", "unavailable")] == [14, 2, 8]
    assert [value("resources", state=state) for state in ("ACTIVE", "SUSPENDED", "FAILED")] == [1, 1, 0]
    assert value("project_chips", project="vision", pool="gpu", tier="on-demand") == 2
    assert value("oldest_seconds", state="ACTIVE") > 0
    eventually(lambda: value("transition_seconds_count", **{"from": "CREATING", "to": "ACCEPTED"}) == 3)
    active, suspending = (step.time for step in client.get("a").history[3:5])
    assert value("transition_seconds_sum", **{"from": "ACTIVE"}) == (suspending - active).total_seconds()
    assert metric(system.urls["provisioner"], "sliceq_commit_seconds_count") > 0


def test_the_openapi_page_describes_commands_and_needs_no_other_host(system):
    document = httpx.get(f"{system.url}/openapi.json").json()
    assert {"/sliceq/v1/requests", "/sliceq/v1/watch"} <= document["paths"].keys()
    assert "queuedResourceId" in document["components"]["schemas"]["CreateBody"]["properties"]
    page = httpx.get(f"{system.url}/docs").text
    assert "swagger-ui" in page
    assert "://" not in page
