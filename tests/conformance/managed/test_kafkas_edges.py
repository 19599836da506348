"""A cluster that starts one broker at a time, allows only small records, loses a broker and moves. In that order."""

import asyncio
import dataclasses
import json

import httpx
import pytest
from aiokafka import TopicPartition
from aiokafka.errors import MessageSizeTooLargeError

from sliceq import Refused, SliceqError
from sliceq.log.history.dead_letters import Redrive
from sliceq.log.history.publishing import publish_again
from sliceq.log.kafka.cluster import Cluster, NewTopics
from sliceq.log.kafka.topics import prepare_topics, read_record_bytes
from sliceq.model import limits
from sliceq.parsing.records import Channel
from sliceq_status.store.publisher import Publisher
from tests.conformance.managed.brokers import Brokers
from tests.support.builders import create, location, pool, verb
from tests.support.processes import eventually, is_ready
from tests.support.system import SERVICES, System, read_topic


@pytest.fixture(scope="module")
def brokers(tmp_path_factory):
    brokers = Brokers(tmp_path_factory.mktemp("brokers"))
    try:
        brokers.start(1)
        yield brokers
    finally:
        brokers.kill()


@pytest.fixture(scope="module")
def system(brokers, tmp_path_factory):
    brokers.start(2)
    new_topics = NewTopics(min_in_sync=2)
    with System(brokers.bootstrap, tmp_path_factory.mktemp("system"), new_topics=new_topics) as running:
        running.start(*SERVICES)
        yield running


def doctor(system):
    return {
        (each["check"], each["level"]): each["text"] for each in json.loads(system.command("doctor", "--json").stdout)
    }


def largest_taken(send, taken, refused):
    """By halving, to within 4 KiB."""
    while refused - taken > 4096:
        middle = (taken + refused) // 2
        try:
            send(middle)
            taken = middle
        except Refused as error:
            assert "of this system's topics" in error.message  # noqa: PT017
            refused = middle
    return taken


def test_the_first_broker_to_start_does_not_get_topics_of_one_replica(brokers):
    cluster = Cluster(brokers.bootstrap, "early", connect_seconds=60)
    with pytest.raises(SliceqError, match="too few brokers for 2 replicas"):
        asyncio.run(prepare_topics(cluster))
    with pytest.raises(SliceqError, match="--min-insync-replicas is 2, but"):
        asyncio.run(prepare_topics(dataclasses.replace(cluster, new_topics=NewTopics(1, 2))))
    with pytest.raises(SliceqError, match="may be 1048576 at most"):
        asyncio.run(prepare_topics(dataclasses.replace(cluster, new_topics=NewTopics(1, 1, 2 * limits.MIB))))


def test_topics_are_as_large_as_kafka_allows_and_doctor_says_what_they_cannot_survive(system):
    assert asyncio.run(read_record_bytes(system.cluster)) == limits.MIB
    findings = doctor(system)
    assert "1,024 KiB" in findings["records", "ok"]
    assert ("replicas", "warning") in findings
    assert ("writes", "ok") in findings


def test_the_largest_fleet_that_is_taken_is_stored(system):
    def apply(size):
        racks = {"r": {"hosts": "h" * 249 + f"[0001-{size // 256:04}]"}}
        system.add_location(location({"gpu": pool(racks=racks)}), "wide")

    assert largest_taken(apply, 990 * limits.KIB, 1030 * limits.KIB) > 1000 * limits.KIB


def test_a_request_of_4096_hosts_is_stored_with_its_hold_and_placement(system):
    client = system.add_location(location({"gpu": pool(racks={"r": {"hosts": "h" * 16 + "[0001-4096]"}})}))
    client.create("first", "gpu-1")
    client.create("large", "gpu-128", nodes=256, metadata={"pad": "x" * 100_000})
    assert any(event["type"] == "sliceq.hold-changed.v1" for event in system.events(client.location))
    client.release("first")
    assert len(client.get("large").hosts) == 4096
    with pytest.raises(Refused, match="ask for fewer hosts"):
        client.create("i" * 128, "gpu-128", nodes=256)


def test_a_claim_on_more_victims_than_it_can_name_is_stored(system):
    project, at = "p" * 128, "l" * 128
    client = system.add_location(location({"gpu": pool(20, 128, noticeSeconds=0)}), at)
    spot = (create(f"{n:0128}", "gpu-1", project=project, at=at, tier="spot") for n in range(2560))
    system.publish(*spot, create("large", "gpu-2560", at=at))
    eventually(lambda: any(each.state == "ACTIVE" for each in client.list()))


def test_what_would_outgrow_a_topic_is_a_dead_letter_and_the_next_is_served(system):
    client = system.add_location(location())
    numbers = json.dumps(create("grows", at=client.location)).replace(
        '"acceleratorType"', f'"x": [{"1e15," * 52_000}1], "acceleratorType"'
    )
    fleet = location({"gpu": pool(racks={"r": {"hosts": "h" * 240 + "[1-9000]"}})})

    async def publish_a_full_record():
        async with system.cluster.producer() as producer:
            await producer.send_and_wait(system.cluster.name("requests"), bytes(524_230), bytes(524_230))

    asyncio.run(publish_a_full_record())
    system.publish({"applyFleet": {"locations": {"huge": fleet}}}, topic="admin")
    system.publish(numbers.encode(), create("good", at=client.location), verb("release", "good", at=client.location))
    eventually(lambda: any(each.state == "SUSPENDED" for each in client.list()))
    eventually(lambda: len(read_topic(system.cluster, "dead-letters")) >= 2)
    assert all(worker.process.poll() is None for worker in system.workers.values())


def test_a_refused_record_does_not_stop_the_next(system):
    async def publish():
        publisher, topic = Publisher(system.cluster), system.cluster.name("admin")
        await publisher.send(topic, b"before", b"k")
        with pytest.raises(MessageSizeTooLargeError):
            await publisher.send(topic, bytes(2 * limits.MIB), b"k")
        await publisher.send(topic, b"after", b"k")
        await (await publisher.start()).stop()

    asyncio.run(publish())
    assert [record.value for record in read_topic(system.cluster, "admin")[-2:]] == [b"before", b"after"]


def test_status_is_not_ready_while_too_few_replicas_are_in_sync(brokers, system):
    system.add_location(location(), "lab").create("beating", "gpu-1", heartbeat_timeout=20)
    brokers.kill(2)
    eventually(lambda: "min.insync.replicas" in httpx.get(f"{system.url}/readyz", timeout=30).text)
    assert "1 of the 2 replicas in sync" in doctor(system)["writes", "problem"]
    failed = httpx.post(f"{system.url}/sliceq/v1/requests", json=create("a", request_id="r1"), timeout=30)
    assert failed.status_code == 503
    assert "requestId, r1," in failed.text


def test_a_command_gives_up_on_a_send_that_kafka_keeps_putting_off(system, monkeypatch):
    monkeypatch.setattr("sliceq.log.history.publishing.DEADLINE_SECONDS", 0.5)
    monkeypatch.setattr("sliceq.log.kafka.aiokafka_internals._FLUSH_SECONDS", 0.1)
    with pytest.raises(SliceqError, match="stopped answering"):
        publish_again(system.cluster, [Redrive(Channel.REQUESTS, "subject", b"{}")])


@pytest.mark.slow
def test_status_finds_brokers_that_have_moved_and_writes_and_ticks_again(brokers, system):
    def ticks():
        async def end():
            async with system.cluster.consumer() as consumer:
                return await consumer.end_offsets([TopicPartition(system.cluster.name("requests"), 1)])

        return asyncio.run(end())

    brokers.kill(1)
    brokers.ports = {1: brokers.spare_port, 2: brokers.another_port}
    brokers.start(1)
    brokers.start(2)

    def restart_workers_until_ready():
        for name in ("admission", "provisioner"):
            system.workers[name].keep_running()
        return all(map(is_ready, system.urls.values()))

    eventually(restart_workers_until_ready, 120)
    assert system.workers["status"].process.poll() is None
    assert system.client("lab").create("b", "gpu-1").state == "ACTIVE"
    before = ticks()
    eventually(lambda: ticks() != before)
