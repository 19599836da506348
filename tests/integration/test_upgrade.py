"""What a newer release has stored, on a real broker."""

import asyncio
import json

import pytest

from sliceq.log.kafka.cluster import partition_of
from sliceq.log.storage.formats import POSITION_KEY
from tests.support.builders import location
from tests.support.processes import eventually, metric
from tests.support.system import SERVICES, System, read_topic


def write(cluster, topic, key, value, partition=0):
    async def send():
        async with cluster.producer() as producer:
            await producer.send_and_wait(cluster.name(topic), value, key, partition)

    asyncio.run(send())


@pytest.fixture
def fresh(kafka, tmp_path):
    with System(kafka, tmp_path) as system:
        yield system


def test_a_newer_record_stops_the_provisioner_with_one_sentence_and_no_rebuild_overwrites_it(fresh):
    fresh.start("provisioner")
    write(fresh.cluster, "admitted", b"lab", b'{"v":2,"data":{"origin":null,"command":{"verb":"suspend"}}}')
    assert fresh.workers["provisioner"].process.wait(60) == 1
    log = fresh.workers["provisioner"].log.read_text()
    assert log.splitlines()[-1].startswith("Error: The admitted record at partition 0, offset 0 has the unknown value")
    assert "Traceback" not in log

    write(fresh.cluster, "state", b"lab/host/h1", newer := b'{"v":99,"data":{}}', partition_of("lab", 2))
    result = fresh.command("replay", "--rebuild-state")
    assert (result.exit_code, "'lab/host/h1' needs format version 99" in result.stderr) == (1, True)
    assert [record.value for record in read_topic(fresh.cluster, "state") if record.key == b"lab/host/h1"] == [newer]


def test_status_passes_over_what_is_new_until_a_state_record_needs_a_higher_format(fresh):
    fresh.start(*SERVICES)
    client, home = fresh.add_location(location(), "lab"), partition_of("lab", 2)
    client.create("a", "gpu-8")
    fresh.kill("provisioner")
    last = fresh.events("lab")[-1]
    melted = {**last, "data": {**last["data"], "from": "ACTIVE", "to": "SUSPENDING", "reason": "MELTED", "colour": 1}}
    for event in ({**last, "type": "sliceq.painted.v1", "data": {}}, melted):
        write(fresh.cluster, "events", last["subject"].encode(), json.dumps(event).encode(), home)
    eventually(lambda: metric(fresh.url, "sliceq_transition_seconds_count", to="SUSPENDING"))
    assert next(event for event in client.watch(from_start=True) if event.data.get("reason") == "MELTED")

    position = json.loads([r.value for r in read_topic(fresh.cluster, "state") if r.partition == home][-1])
    position["data"]["keys"] += 1

    def put_host(version):
        record = {"v": version, "data": {"state": "DOWN", "cause": "HEAT", "colour": 1}}
        write(fresh.cluster, "state", b"lab/host/h4", json.dumps(record).encode(), home)
        write(fresh.cluster, "state", POSITION_KEY, json.dumps(position).encode(), home)

    put_host(version=2)
    eventually(lambda: client.hosts()[-1].cause == "HEAT")
    put_host(version=99)
    assert fresh.workers["status"].process.wait(60) == 1
    log = fresh.workers["status"].log.read_text()
    assert log.splitlines()[-1].startswith("Error: The state record 'lab/host/h4' needs format version 99")
    assert "Traceback" not in log
