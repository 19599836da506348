"""Status's side of agents and arrays, with no tokens and no job key."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from sliceq import Refused
from sliceq.hosts.messages import BadChip, Health
from tests.support.builders import create, location, pool
from tests.support.processes import eventually, metric
from tests.support.scripted_agent import ScriptedAgent
from tests.support.system import read_topic


def lab(system, silence=600):
    client = system.add_location(location({"gpu": pool(2, driver={"kind": "agent", "silenceSeconds": silence})}))
    return client, ScriptedAgent(system.url, client.location, "h1")


def host(client):
    return client.hosts()[0]


def test_a_held_call_is_answered_by_new_work_and_a_second_or_stray_agent_is_refused(system):
    client, agent = lab(system)
    agent.come_up()
    eventually(lambda: host(client).containment == "cgroup")
    with ThreadPoolExecutor(1) as thread:
        held = thread.submit(agent.call, version=agent.call().version)
        client.submit_job("a", "gpu-2", ["true"], output="%n-%a.out")
        assert [(work.chips, work.job.output) for work in held.result().work] == [((0, 1), "a-1.out")]
    assert ScriptedAgent(system.url, client.location, "h1", id_="two").post().status_code == 409
    assert "kind: agent" in ScriptedAgent(system.url, client.location, "h9").post().json()["error"]["message"]

    agent.call(health=Health(bad_chips=(BadChip(chip=5, cause="XID", reason="79", lasting=True),)))
    eventually(lambda: agent.call().drained_chips == (5,))
    assert [(each.chip, each.cause) for each in host(client).drained_chips] == [(5, "XID")]
    assert metric(system.url, "sliceq_chips", location=client.location, state="free") == 5
    assert metric(system.url, "sliceq_hosts", location=client.location, cause="NO_AGENT") == 1


def test_an_agent_that_has_seen_more_than_there_is_learns_of_the_restore(system):
    _, agent = lab(system)
    orders = agent.call()
    assert [agent.call(seq=orders.seq + more).is_restored for more in (0, 1000)] == [False, True]


def test_a_host_goes_down_in_silence_and_its_agent_brings_it_back(system):
    client, agent = lab(system, silence=1)

    def calls_until_up():
        agent.call(version=agent.call().version)
        return host(client).state == "UP"

    eventually(calls_until_up)
    eventually(lambda: host(client).cause == "AGENT_SILENT")
    eventually(calls_until_up)
    client.apply_fleet({"locations": {client.location: location()}})  # so that its ticks end


def dead_letters(system, location):
    """Other tests share the system, and some leave letters with no value."""
    return [each for each in read_topic(system.cluster, "dead-letters") if location.encode() in (each.value or b"")]


def test_without_a_job_key_secrets_are_refused_and_kept_out_of_the_dead_letter(system):
    client, _ = lab(system)
    record = create("a", at=client.location, body={"job": {"command": ["true"], "env": {"KEY": "battery-staple"}}})
    with pytest.raises(Refused, match="status with --job-key"):
        client.submit(record)
    system.publish(record)
    (letter,) = eventually(lambda: dead_letters(system, client.location))
    assert b"admission with --job-key" in dict(letter.headers)["sliceq-cause"]
    assert b"battery-staple" not in letter.value


def test_an_arrays_name_stands_for_all_of_its_tasks(system):
    client, agent = lab(system)
    agent.come_up()
    client.create("before", "gpu-1")
    made = client.submit_job("sweep", "gpu-1", ["true"], array="0-2%2")
    client.create("after", "gpu-1")
    assert (made.tasks.total, made.queued_resource["job"]) == (3, {"command": ["true"]})
    listed = f"{system.url}/sliceq/v1/{client.parent()}/queuedResources?arrays=whole&pageSize=2"
    page = httpx.get(listed).json()
    rest = httpx.get(f"{listed}&pageToken={page['nextPageToken']}").json()
    ids = [each["name"].rpartition("/")[2] for each in page["queuedResources"] + rest["queuedResources"]]
    assert (ids, [each.index for each in client.list(array="sweep")]) == (["before", "sweep", "after"], [0, 1, 2])

    for index, code in enumerate((0, 7, 9)):
        work = agent.start(f"{made.name}-{index}")
        assert (work.variables["SLICEQ_INDEX"], client.get("sweep").state) == (str(index), "ACTIVE")
        agent.end(work, "FAILED" if code else "SUCCEEDED", code)
    ended = client.wait_for_end("sweep", timeout=30)
    assert (ended.outcome.exit_code, ended.tasks.outcomes) == (7, {"SUCCEEDED": 1, "FAILED": 2})
    assert client.why("sweep").name == f"{made.name}-1"
    for route in (f"sliceq/v1/console/locations/{client.location}/requests", f"v2/{client.parent()}/queuedResources"):
        assert httpx.get(f"{system.url}/{route}").is_success
    assert client.delete("sweep").state == "DELETING"
    assert len(list(client.list(whole_arrays=True))) == len(list(client.list())) == 2


def test_reports_come_only_from_status_itself(system):
    client, _ = lab(system)
    forged = {"agentReports": {"location": client.location, "interval": 1000, "heard": ["h1"]}}
    assert httpx.post(f"{system.url}/sliceq/v1/requests", json=forged).status_code == 403
    system.publish(forged)
    (letter,) = eventually(lambda: dead_letters(system, client.location))
    assert b"belongs on the admin topic" in dict(letter.headers)["sliceq-cause"]
