"""The format level on a real broker. Plain members of its groups stand in for services that announce nothing."""

import asyncio
import contextlib
import json
import uuid

import pytest
from aiokafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor

from sliceq import Client, Code, Refused, Unavailable
from sliceq.kafka.announcements import read_roster
from sliceq.kafka.assignment import StickyAssignor
from sliceq.kafka.cluster import partition_of
from sliceq.kafka.levels import read_levels
from sliceq.storage import formats
from sliceq.storage.formats import POSITION_KEY, Position
from tests.support.builders import location, pool
from tests.support.processes import eventually, metric, sliceq
from tests.support.system import SERVICES, System, new_cluster, read_topic
from tests.support.up import Up

DOWN = {"location": "lab", "host": "h1", "state": "DOWN", "cause": "ECC"}


def levels(cluster):
    return asyncio.run(read_levels(cluster, 2))


def write(cluster, topic, key, value, partition=0):
    async def send():
        async with cluster.producer() as producer:
            await producer.send_and_wait(cluster.name(topic), value, key, partition)

    asyncio.run(send())


def put_at_level(cluster, level, partition=0):
    write(cluster, "state", POSITION_KEY, formats.encode(Position(0, 0, {}, {}, level), level), partition)


def stored_formats(cluster):
    return {json.loads(r.value)["v"] for topic in ("admitted", "state") for r in read_topic(cluster, topic) if r.value}


@contextlib.asynccontextmanager
async def older_status(cluster):
    group = cluster.name(f"status.{uuid.uuid4().hex}")
    async with cluster.consumer(group_id=group, fetch_max_wait_ms=50) as member:
        member.subscribe([cluster.name("state")])
        while not member.assignment():
            await member.getmany(timeout_ms=50)
        yield


def beside_an_older_status(cluster, work):
    async def run():
        async with older_status(cluster):
            return await asyncio.to_thread(work)

    return asyncio.run(run())


@pytest.fixture
def fresh(kafka, tmp_path):
    with System(kafka, tmp_path) as system:
        yield system


def test_a_new_system_starts_at_the_latest_format_on_every_partition(system):
    assert levels(system.cluster) == [2, 2]
    assert metric(system.url, "sliceq_format_level") == 2
    assert [metric(system.urls[name], "sliceq_format_readable") for name in SERVICES] == [2, 2, 2]


def test_a_new_system_starts_at_what_its_oldest_service_reads(fresh):
    beside_an_older_status(fresh.cluster, lambda: fresh.start("provisioner"))
    assert levels(fresh.cluster) == [1, 1]


def test_a_new_system_with_no_provisioner_yet_says_so_and_is_not_taken_for_an_old_one(fresh):
    fleet = {"locations": {"lab": location({"gpu": pool(driver={"kind": "agent"})})}}
    fresh.start("admission", "status")
    with pytest.raises(Unavailable, match="no provisioner has started"):
        Client(fresh.url, retry_seconds=0).apply_fleet(fleet)
    fresh.publish({"applyFleet": fleet}, topic="admin")
    (refusal,) = eventually(fresh.events)
    assert "no provisioner has started" in refusal["data"]["error"]["message"]

    fresh.start("provisioner")
    assert list(fresh.client("lab").apply_fleet(fleet).locations) == ["lab"]


def test_an_old_system_keeps_its_format_until_every_service_reads_the_next_and_an_operator_says_so(fresh):
    put_at_level(fresh.cluster, 1)
    assert "No provisioner is running" in fresh.command("upgrade").stderr
    fresh.start(*SERVICES)
    client = fresh.add_location(location(), "lab")
    client.create("a", "gpu-8")
    with pytest.raises(Refused, match="`sliceq upgrade`") as refused:
        client.submit({"setHost": DOWN})
    assert refused.value.code is Code.FAILED_PRECONDITION
    fresh.publish({"setHost": DOWN}, topic="admin")
    (refusal,) = eventually(lambda: [event for event in fresh.events() if event["source"] == "/admission"])
    assert refusal["data"]["error"] == {"code": 9, "message": refused.value.message}

    held_back = beside_an_older_status(fresh.cluster, lambda: fresh.command("upgrade"))
    assert held_back.exit_code == 1
    assert "cannot read format 2: status sliceq at 127.0.0.1 (format 1);" in held_back.stderr
    assert "Would raise" in fresh.command("upgrade", "--dry-run").stdout
    assert "the system is at format 1" in fresh.command("doctor").stdout
    assert (levels(fresh.cluster), stored_formats(fresh.cluster)) == ([1, 1], {1})

    done = json.loads(fresh.command("upgrade", "--json").stdout)
    assert (done["previousFormat"], done["format"], done["raised"]) == (1, 2, True)
    assert [(each["service"], each["reads"]) for each in done["services"]] == [(name, 2) for name in SERVICES]
    assert levels(fresh.cluster) == [2, 2]
    assert "already" in fresh.command("upgrade").stdout
    assert [event["type"] for event in fresh.events("lab")].count("sliceq.format-raised.v1") == 1

    assert "Published 1 record" in fresh.command("dead-letters", "redrive").stdout
    lost = client.wait("a", "SUSPENDED", timeout=60)
    assert (lost.reason, lost.cause, lost.history[-1].cause, client.hosts()[0].cause) == ("HOST_LOST", *["ECC"] * 3)
    flags = "--url", fresh.url
    assert "disk: SMART" in sliceq("host", "drain", "h2", "--reason", "disk", "--cause", "SMART", *flags).stdout
    assert all(words in fresh.command("replay").stdout for words in ("ECC", "disk: SMART"))
    assert "agrees with the log" in fresh.command("replay", "--rebuild-state").stdout

    fresh.kill("provisioner")
    for partition in range(2):
        write(fresh.cluster, "state", POSITION_KEY, None, partition)
    assert "Rewritten" in fresh.command("replay", "--rebuild-state").stdout
    assert levels(fresh.cluster) == [2, 2]


def test_an_interrupted_upgrade_is_finished(fresh):
    put_at_level(fresh.cluster, 2, partition=0)
    put_at_level(fresh.cluster, 1, partition=1)
    fresh.start("provisioner")
    assert "some partitions are at 2" in fresh.command("doctor").stdout
    assert "no way back" in fresh.command("upgrade").stdout
    assert levels(fresh.cluster) == [2, 2]


def test_a_worker_that_comes_back_under_its_id_is_taken_for_the_release_that_it_is_now(kafka):
    cluster = new_cluster(kafka)

    async def reads_after_joining_with(assignor):
        settings = {"group_instance_id": "w", "partition_assignment_strategy": [assignor], "fetch_max_wait_ms": 50}
        async with cluster.consumer(group_id=cluster.name("provisioner"), **settings) as member:
            member.subscribe([cluster.name("admitted")])
            while not member.assignment():
                await member.getmany(timeout_ms=50)
            return [each.reads for each in (await read_roster(cluster, 30)).services]

    releases = RoundRobinPartitionAssignor, StickyAssignor(), RoundRobinPartitionAssignor
    assert [asyncio.run(reads_after_joining_with(each)) for each in releases] == [[1], [2], [1]]


def test_the_level_is_found_behind_a_long_aborted_transaction(kafka):
    cluster = new_cluster(kafka)
    put_at_level(cluster, 1)

    async def abort():
        async with cluster.producer(cluster.name("test")) as producer:
            await producer.begin_transaction()
            record = formats.encode(Position(0, 0, {}, {}, 2))
            await asyncio.gather(
                *[await producer.send(cluster.name("state"), record, POSITION_KEY, 0) for _ in range(200)]
            )
            await producer.abort_transaction()

    asyncio.run(abort())
    write(cluster, "state", b"junk", b"1")
    assert levels(cluster) == [1, None]


def test_a_newer_record_stops_the_provisioner_with_one_sentence_and_no_rebuild_overwrites_it(fresh):
    fresh.start("provisioner")
    write(fresh.cluster, "admitted", b"lab", b'{"v":2,"data":{"origin":null,"command":{"verb":"suspend"}}}')
    assert fresh.workers["provisioner"].process.wait(60) == 1
    log = fresh.workers["provisioner"].log.read_text()
    assert log.splitlines()[-1].startswith("Error: The admitted record at partition 0, offset 0 has the unknown value")
    assert "Traceback" not in log

    write(fresh.cluster, "state", b"lab/host/h1", newer := b'{"v":3,"data":{}}', partition_of("lab", 2))
    result = fresh.command("replay", "--rebuild-state")
    assert (result.exit_code, "'lab/host/h1' needs format version 3" in result.stderr) == (1, True)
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
    put_host(version=3)
    assert fresh.workers["status"].process.wait(60) == 1
    log = fresh.workers["status"].log.read_text()
    assert log.splitlines()[-1].startswith("Error: The state record 'lab/host/h4' needs format version 3")
    assert "Traceback" not in log


def test_up_raises_the_level_of_its_own_broker_unless_told_to_keep_it(tmp_path):
    export = "--restore", "tests/fixtures/format-1/events.jsonl"
    with Up(tmp_path, {"lab": location()}, "--keep-format", *export) as up:
        assert metric(up.url, "sliceq_format_level") == 1
        assert "stays at format 1" in up.log.read_text()
    with Up(tmp_path, {"lab": location()}) as up:
        assert "from format 1 to format 2" in up.log.read_text()
        eventually(lambda: metric(up.url, "sliceq_format_level") == 2)
