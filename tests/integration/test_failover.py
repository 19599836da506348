"""A provisioner that dies is replaced by one that has followed its locations."""

import asyncio
import contextlib
import json

import httpx
import pytest

from sliceq import SliceqError
from sliceq.log.kafka import reading
from sliceq.log.kafka.cluster import Topic, partition_of
from sliceq.log.kafka.group import GroupMember, WorkerOptions
from sliceq.log.storage.formats import POSITION_KEY, Position, encode
from sliceq.model.settings import Settings
from sliceq_provisioner.service import Provisioner
from tests.support.builders import create, location, pool, verb
from tests.support.processes import eventually, metric
from tests.support.system import System, new_cluster

PROVISIONERS = ("provisioner1", "provisioner2")


def last_states(system):
    moves = (event for event in system.events("lab") if "to" in event["data"])
    return {event["subject"].rpartition("/")[2]: event["data"]["to"] for event in moves}


def were_warm(system, name):
    lines = [json.loads(line) for line in system.workers[name].log.read_text().splitlines()]
    return [line["warm"] for line in lines if line["event"] == "restored" and line["locations"]]


def test_a_standby_goes_on_with_the_queue_and_the_orders_of_an_owner_that_was_killed(kafka, tmp_path):
    with System(kafka, tmp_path) as system:
        b_starts_when_told = 'case "$1 $SLICEQ_NAME" in start*/b) until [ -e go ]; do sleep 0.1; done; esac'
        driver = system.add_driver("slow", b_starts_when_told)
        system.start("admission", *PROVISIONERS)
        system.publish({"applyFleet": {"locations": {"lab": location({"gpu": pool(2, driver=driver)})}}}, topic="admin")
        eventually(lambda: system.events("lab"))
        system.publish(create("a"), create("b"), create("c"))
        before = {"a": "ACTIVE", "b": "PROVISIONING", "c": "WAITING_FOR_RESOURCES"}
        eventually(lambda: last_states(system) == before)

        def warm_standby():
            seq = system.events("lab")[-1]["data"]["seq"]
            with contextlib.suppress(httpx.TransportError):
                return next((n for n in PROVISIONERS if metric(system.urls[n], "sliceq_standby_seq") == seq), None)

        standby = eventually(warm_standby)
        system.kill(next(name for name in PROVISIONERS if name != standby))
        (tmp_path / "go").touch()
        system.publish(verb("release", "a"))

        eventually(lambda: last_states(system) == {"a": "SUSPENDED", "b": "ACTIVE", "c": "ACTIVE"})
        seqs = [event["data"]["seq"] for event in system.events("lab")]
        assert seqs == list(range(1, len(seqs) + 1))
        assert metric(system.urls[standby], "sliceq_standby_seq") is None
        assert were_warm(system, standby)[-1] is True


def test_a_provisioner_that_joins_takes_a_location_only_once_it_has_read_its_state(kafka, tmp_path):
    with System(kafka, tmp_path) as system:
        system.start("admission", "provisioner1")
        on_each_partition = {"lab": location(), "lab-d": location()}
        assert {partition_of(name, 2) for name in on_each_partition} == {0, 1}
        system.publish({"applyFleet": {"locations": on_each_partition}}, topic="admin")
        eventually(lambda: all(map(system.events, on_each_partition)))

        system.start("provisioner2")

        assert were_warm(system, "provisioner2") == [True]


@pytest.mark.parametrize(("group_offset", "is_warm"), [(7, True), (8, False)])
def test_a_standbys_copy_is_used_only_if_it_is_where_the_group_is(kafka, group_offset, is_warm):
    cluster = new_cluster(kafka)

    async def uses_its_copy():
        async with cluster.producer() as producer:
            await producer.send_and_wait(cluster.name("state"), encode(Position(7, 0, {}, {}, 2)), POSITION_KEY, 0)
        provisioner = Provisioner(cluster, 0, Settings(), None)
        following = asyncio.create_task(provisioner.stand_by(asyncio.Event()))
        await asyncio.sleep(0)
        copy = provisioner._standby.shard
        following.cancel()
        await asyncio.wait([following])
        assert await provisioner.restore(group_offset) == 7
        return provisioner._shard is copy

    assert asyncio.run(uses_its_copy()) == is_warm


def test_a_restore_that_an_open_transaction_holds_up_names_it(kafka, monkeypatch):
    cluster = new_cluster(kafka)
    monkeypatch.setattr(reading, "DEADLINE_SECONDS", 5)

    async def restore():
        async with cluster.producer("another") as producer, producer.transaction():
            await producer.send_and_wait(cluster.name("state"), b"{}", b"key", 0)
            await reading.read_state(cluster, 0, strict=True)

    with pytest.raises(SliceqError, match=r"still open at offset 0 of \S+state/0"):
        asyncio.run(restore())


def test_a_session_that_is_too_short_for_the_brokers_gives_way_to_a_longer_one_and_a_long_one_is_an_error(kafka):
    cluster = new_cluster(kafka)

    async def session_after_asking_for(seconds):
        member = GroupMember(cluster, "any", [Topic.ADMIN], None, WorkerOptions(session_seconds=seconds))
        member._leaving = True  # it takes no partition
        try:
            await asyncio.wait_for(member._join(), 60)
        finally:
            await member.leave()
        return member._session_seconds

    assert asyncio.run(session_after_asking_for(0.5)) == 6
    with pytest.raises(SliceqError, match=r"group\.max\.session\.timeout\.ms"):
        asyncio.run(session_after_asking_for(7200))
