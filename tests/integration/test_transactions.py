import asyncio

import pytest
from aiokafka import AIOKafkaProducer
from aiokafka.errors import IllegalOperation, InvalidTxnState, MessageSizeTooLargeError

from sliceq.log.kafka import transactions
from sliceq.log.kafka.cluster import Topic
from sliceq.log.kafka.transactions import Outgoing
from sliceq.log.repair.rebuild import sole_writer
from tests.support.processes import eventually
from tests.support.system import new_cluster, read_topic

DEADLINE, BATCHES = 3, 8


def commit_with_slow_sends(cluster, monkeypatch, seconds):
    send = AIOKafkaProducer.send_batch

    async def slowly(*arguments, **options):
        await asyncio.sleep(seconds)
        return await send(*arguments, **options)

    async def commit():
        async with sole_writer(cluster, 0) as writer:
            monkeypatch.setattr(AIOKafkaProducer, "send_batch", slowly)
            monkeypatch.setattr(transactions, "DEADLINE_SECONDS", DEADLINE)
            await writer.commit([Outgoing(Topic.EVENTS, 0, None, bytes(400_000))] * BATCHES, None)

    asyncio.run(commit())


def test_a_transaction_may_outlast_the_deadline_while_it_makes_progress(kafka, monkeypatch):
    commit_with_slow_sends(cluster := new_cluster(kafka), monkeypatch, DEADLINE / (BATCHES - 1))
    assert len(eventually(lambda: read_topic(cluster, "events"))) == BATCHES


def test_a_send_that_hangs_ends_the_transaction(kafka, monkeypatch):
    with pytest.raises(TimeoutError):
        commit_with_slow_sends(new_cluster(kafka), monkeypatch, 600)


@pytest.mark.parametrize("error", [InvalidTxnState, IllegalOperation, MessageSizeTooLargeError])
def test_no_commit_follows_a_failed_send(kafka, monkeypatch, error):
    cluster, send = new_cluster(kafka), AIOKafkaProducer.send_batch

    async def fail_for_state(producer, batch, topic, **options):
        if topic == cluster.name(Topic.STATE):
            raise error
        return await send(producer, batch, topic, **options)

    async def commit(*records):
        async with sole_writer(cluster, 0) as writer:
            await writer.commit(list(records), None)

    monkeypatch.setattr(AIOKafkaProducer, "send_batch", fail_for_state)
    with pytest.raises(error):
        asyncio.run(commit(Outgoing(Topic.EVENTS, 0, None, b'"half"'), Outgoing(Topic.STATE, 0, b"key", b"1")))
    asyncio.run(commit(Outgoing(Topic.EVENTS, 0, None, b'"whole"')))
    assert [record.value for record in eventually(lambda: read_topic(cluster, "events"))] == [b'"whole"']
