"""An array of a million tasks, through the API, the command line and the metrics."""

from itertools import islice

import httpx
import pytest

from sliceq import Client
from tests.support.builders import location, pool
from tests.support.processes import eventually, metric


@pytest.fixture
def client(system):
    at = system.add_location(location({"gpu": pool(1)})).location
    made = Client(system.url, project="vision", location=at)
    made.create("sweep", "gpu-8", array="0-1999998:2")
    return made


def ids(found):
    return [each.name.rpartition("/")[2] for each in found]


def test_every_task_is_there_to_get_to_explain_and_to_count(system, client):
    task = client.get("sweep-1000000")
    assert (task.state, task.index) == ("WAITING_FOR_RESOURCES", 1_000_000)
    assert client.why("sweep-1000000").position == 500_000
    assert client.why_all().waiting == 999_999
    assert client.get("sweep").tasks.states == {"ACTIVE": 1, "WAITING_FOR_RESOURCES": 999_999}
    eventually(lambda: metric(system.url, "sliceq_queue_depth", location=client.location) == 999_999)
    assert client.release("sweep-1000000").uid == task.uid
    assert ids(client.list(["SUSPENDED", "ACTIVE"])) == ["sweep-0", "sweep-1000000"]


@pytest.mark.parametrize("only_the_array", [False, True])
def test_pages_go_through_the_tasks_in_order_while_they_get_records(system, client, only_the_array):
    url, query = f"{system.url}/sliceq/v1/{client.parent()}/queuedResources", {"pageSize": 3}
    query |= {"array": client.full_name("sweep")} if only_the_array else {}
    seen = []
    for step in range(4):
        page = httpx.get(url, params=query).json()
        seen += [each["index"] for each in page["queuedResources"]]
        query["pageToken"] = page["nextPageToken"]
        client.update(f"sweep-{8 * step + 4}", priority=1)
    assert seen == list(range(0, 24, 2))


def test_summaries_come_one_for_each_task_unless_folded(client):
    path = f"locations/{client.location}/summaries"
    folded = client.read(path, folded=True)["summaries"]
    assert [each.get("rest") for each in folded] == [None, None, {"count": 999_997, "step": 2}]
    last = folded[0]["number"] + 999_999
    assert [each["index"] for each in client.read(path, after=last - 2)["summaries"]] == [1_999_996, 1_999_998]
    assert [each["index"] for each in client.read(path, number=[last])["summaries"]] == [1_999_998]
    assert [each["index"] for each in client.read(path, name=["sweep-88"], folded=True)["summaries"]] == [88]


def test_the_log_is_verified_without_going_through_every_task(system, client):
    assert len(list(client.read_list(records=True))) == 3
    verified = system.command("replay", "--verify", "--url", system.url)
    assert verified.exit_code == 0, verified.output


def test_whoever_follows_one_task_sees_it_end_with_the_rest(client):
    changes = client.follow("sweep-500")
    assert next(changes).state == "WAITING_FOR_RESOURCES"
    client.release("sweep")
    assert next(changes).state == "SUSPENDED"
    events = client.watch("sweep-500", from_start=True)
    states = (each.data["to"] for each in events if "to" in each.data and "splitFrom" not in each.data)
    assert list(islice(states, 4)) == ["CREATING", "ACCEPTED", "WAITING_FOR_RESOURCES", "SUSPENDED"]
