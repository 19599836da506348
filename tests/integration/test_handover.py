"""SIGTERM hands partitions over. Sessions here outlast every deadline, so waiting for one would fail the test."""

import asyncio
import contextlib
import threading

import httpx
import pytest
from aiokafka import TopicPartition

from sliceq.log.kafka.cluster import Topic, partition_of
from sliceq.log.kafka.group import GroupMember, WorkerOptions
from sliceq.log.kafka.partition_loop import Processor
from sliceq.log.kafka.topics import with_admin
from sliceq.runtime.ports import free_ports
from sliceq_cli.stack.children import Child
from tests.support.builders import create, location
from tests.support.processes import SLICEQ, eventually, is_ready, metric
from tests.support.system import System

LOCATIONS = ("lab-a", "lab-d")


@pytest.fixture
def system(kafka, tmp_path):
    with System(kafka, tmp_path) as own:
        yield own


def launch(system, name, service, *flags):
    (port,) = free_ports(1)
    command = [SLICEQ, "serve", service, "--port", str(port), "--session-timeout=30m", *flags]
    command += ["--kafka", system.cluster.bootstrap, "--topic-prefix", system.cluster.prefix]
    system.workers[name] = Child(name, command, system.folder / f"{name}.log")
    system.urls[name] = f"http://127.0.0.1:{port}"


def owned(system, name):
    """How many locations a worker has, once it is ready."""
    assert system.workers[name].process.poll() is None, system.workers[name].log.read_text()
    with contextlib.suppress(httpx.TransportError):
        return (metric(system.urls[name], "sliceq_location_owned") or 0) if is_ready(system.urls[name]) else None


def test_sigterm_hands_partitions_over_at_once_with_or_without_a_worker_id(system):
    assert {partition_of(name, 2) for name in LOCATIONS} == {0, 1}
    workers = {"named": ["--worker-id", "named"], "unnamed": [], "last": []}
    launch(system, "admission", "admission")
    for name, flags in workers.items():
        launch(system, name, "provisioner", *flags)
    system.publish({"applyFleet": {"locations": dict.fromkeys(LOCATIONS, location())}}, topic="admin")
    # A standby must be ready too, or a rolling update would wait for it for ever.
    eventually(lambda: sorted((owned(system, name) for name in workers), key=str) == [0, 1, 1])

    for name in ("named", "unnamed"):
        system.workers[name].process.terminate()
        assert system.workers[name].process.wait(60) == 0
    eventually(lambda: owned(system, "last") == 2)

    system.publish(*(create("after", at=name) for name in LOCATIONS))
    eventually(lambda: [event["data"].get("to") for event in system.events()].count("ACTIVE") == 2)


def test_a_worker_leaves_even_in_a_long_step_and_then_takes_no_partition(system, monkeypatch):
    monkeypatch.setattr("sliceq.log.kafka.group._LAST_STEP_SECONDS", 0.1)
    cluster, deciding, decided, taken = system.cluster, threading.Event(), threading.Event(), []

    class Slow(Processor):
        def __init__(self, _topic, partition):
            super().__init__()
            taken.append(partition)

        async def restore(self, group_offset):
            return None

        def process(self, records):
            list(records)
            deciding.set()
            decided.wait()
            return []

    async def members_after_leaving():
        member = GroupMember(cluster, "slow", [Topic.ADMIN], Slow, WorkerOptions("named", session_seconds=1800))
        running = asyncio.create_task(member.run())
        try:
            assert await asyncio.to_thread(deciding.wait, 60)
            await asyncio.wait_for(member.leave(), 60)
            await member.on_partitions_assigned({TopicPartition(cluster.name(Topic.ADMIN), 0)})
        finally:
            decided.set()
            running.cancel()
        (response,) = await with_admin(cluster, lambda admin: admin.describe_consumer_groups([cluster.name("slow")]))
        return response.groups[0][5]

    assert asyncio.run(members_after_leaving()) == []
    assert taken == [0]
