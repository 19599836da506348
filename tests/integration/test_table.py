"""The Faust table, against transactions that are written by hand."""

import asyncio
import contextlib

import faust
import pytest
from aiokafka import TopicPartition
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.record.memory_records import MemoryRecords

from sliceq import SliceqError
from sliceq.log.kafka.topics import with_admin
from sliceq.log.storage import formats
from sliceq.log.storage.formats import POSITION_KEY, Position
from sliceq.model.fleet import HostState, HostStatus
from sliceq.model.formats import CURRENT
from sliceq.model.records import Key, Kind
from sliceq_status.store.table import StateTable
from tests.support.system import new_cluster


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


@contextlib.asynccontextmanager
async def running_table(cluster):
    table = StateTable(cluster, lambda *_: None)
    task = asyncio.create_task(table.run(2))
    await until(lambda: table.caught_up or task.done())
    try:
        yield table, task
    finally:
        task.cancel()
        await table._app.stop()


def hosts(table):
    return {key.id: record.reason for key, record in table.records()}


async def write(producer, cluster, keys=None, **reasons):
    """Without `keys`, the transaction's position record is not written."""
    for host, reason in reasons.items():
        value = reason and formats.encode(HostStatus(HostState.DOWN, reason))
        await producer.send_and_wait(cluster.name("state"), value, formats.encode_key(Key("l", Kind.HOST, host)), 0)
    if keys is not None:
        await producer.send_and_wait(
            cluster.name("state"), formats.encode(Position(0, keys, {}, {}, CURRENT)), POSITION_KEY, 0
        )


def test_only_whole_committed_transactions_show_even_through_a_rebalance(kafka):
    cluster = new_cluster(kafka)

    async def scenario():
        async with cluster.producer(cluster.name("writer")) as producer:
            async with producer.transaction():
                await write(producer, cluster, 2, a="1", b="1")
            await producer.begin_transaction()
            await write(producer, cluster, 3, aborted="1")
            await producer.abort_transaction()

            async with running_table(cluster) as (table, task):
                assert isinstance(table._table, faust.Table)
                assert hosts(table) == {"a": "1", "b": "1"}
                read = table.next_offset(0)
                async with producer.transaction():
                    await write(producer, cluster, a=None, b="2")
                await until(lambda: table.next_offset(0) > read)
                assert hosts(table) == {"a": "1", "b": "1"}

                generation = table._app.consumer_generation_id
                thread = table._app.consumer._thread
                thread.thread_loop.call_soon_threadsafe(thread._consumer._coordinator.request_rejoin)
                await until(lambda: table._app.consumer_generation_id > generation)
                async with producer.transaction():
                    await write(producer, cluster, 2, c="1")
                await until(lambda: hosts(table) == {"b": "2", "c": "1"})

                async with producer.transaction():
                    await write(producer, cluster, 7)
                with pytest.raises(SliceqError, match="2 live keys where its writer counted 7"):
                    await asyncio.wait_for(task, 60)

    asyncio.run(scenario())


def test_a_compacted_log_with_an_emptied_marker_is_read(kafka):
    cluster = new_cluster(kafka)
    eager = {"cleanup.policy": "compact", "segment.ms": 50, "min.cleanable.dirty.ratio": 0, "delete.retention.ms": 0}

    async def has_an_empty_control_batch():
        async with cluster.consumer() as consumer:
            source = TopicPartition(cluster.name("state"), 0)
            await consumer.end_offsets([source])
            leader = consumer._client.cluster.leader_for_partition(source)
            request = FetchRequest(10, 1, 1 << 20, 0, [(source.topic, [(0, 0, 1 << 20)])])
            batches = MemoryRecords((await consumer._client.send(leader, request)).topics[0][1][0][-1])
        return any(batch.is_control_batch and not list(batch) for batch in iter(batches.next_batch, None))

    async def scenario():
        configs = {key: str(value) for key, value in eager.items()}
        state = ConfigResource(ConfigResourceType.TOPIC, cluster.name("state"), configs)
        await with_admin(cluster, lambda admin: admin.alter_configs([state]))
        async with cluster.producer(cluster.name("first")) as producer:
            await producer.begin_transaction()
            await write(producer, cluster, 1, aborted="1")
            async with cluster.producer(cluster.name("first")) as fencer:
                await fencer.begin_transaction()
        async with cluster.producer(cluster.name("second")) as producer, asyncio.timeout(60):
            while True:
                async with producer.transaction():
                    await write(producer, cluster, 1, a="1")
                if await has_an_empty_control_batch():
                    break
                await asyncio.sleep(0.2)
        async with running_table(cluster) as (table, _):
            assert hosts(table) == {"a": "1"}

    asyncio.run(scenario())


def test_a_table_that_stands_still_while_kafka_has_more_ends_the_process(kafka, monkeypatch):
    cluster = new_cluster(kafka)

    async def stall():
        async with running_table(cluster) as (table, _):
            monkeypatch.setattr("sliceq_status.store.table._Consumer._getmany", lambda *_: asyncio.sleep(0.05, {}))
            async with cluster.producer() as producer:
                await write(producer, cluster, 1, h1="ECC")
            sources = [TopicPartition(cluster.name("state"), 0)]
            monkeypatch.setattr("sliceq_status.store.table._LOOK_SECONDS", 0.01)
            with pytest.raises(SliceqError, match="no longer follows"):
                await asyncio.wait_for(table._fail_if_stalled(sources), 60)

    asyncio.run(stall())
