import asyncio
import threading
from types import SimpleNamespace

import pytest
from aiokafka import TopicPartition

from sliceq.log.kafka.cluster import Topic
from sliceq.log.kafka.partition_loop import PartitionLoop, Processor
from sliceq.log.kafka.transactions import Outgoing, Writer
from sliceq.model.errors import SliceqError
from tests.support.system import new_cluster


class Counting(Processor):
    """Has three batches to write, each of one record that holds its number."""

    def __init__(self):
        super().__init__()
        self.decided, self.durable, self.second_is_decided = 0, [], threading.Event()

    async def restore(self, group_offset):
        return None

    def process(self, records):
        list(records)
        self.decided += 1
        if self.decided == 2:
            self.second_is_decided.set()
        return [Outgoing(Topic.EVENTS, 0, None, b"%d" % self.decided)]

    def seconds_to_timer(self):
        return 0 if self.decided < 3 else None

    def seal(self):
        return lambda number=self.decided: self.durable.append(number)


def run_with_a_late_first_commit(kafka, monkeypatch, processor, sent, failure=None):
    cluster, commit = new_cluster(kafka), Writer.commit

    async def late(writer, records, next_offset):
        sent.append(int(records[0].value))
        if sent == [1]:
            assert await asyncio.to_thread(processor.second_is_decided.wait, 60)
            await asyncio.sleep(0.2)
            assert (sent, processor.durable) == ([1], [])
            if failure:
                raise failure
        await commit(writer, records, next_offset)

    async def run():
        loop = PartitionLoop(cluster, cluster.name("g"), TopicPartition(cluster.name("admitted"), 0), processor, False)
        running = asyncio.create_task(loop.run())
        while len(sent) < 3 and not running.done():
            await asyncio.wait([running], timeout=0.001)
        async with loop.paused():
            running.cancel()
            await asyncio.wait([running])
        await loop.close()
        return running.cancelled() or running.result()

    monkeypatch.setattr(Writer, "commit", late)
    asyncio.run(run())


def test_batches_are_acted_on_in_order_once_committed_and_a_pause_waits_for_the_last(kafka, monkeypatch):
    run_with_a_late_first_commit(kafka, monkeypatch, processor := Counting(), sent := [])
    assert sent == processor.durable == [1, 2, 3]


def test_a_batch_that_was_decided_during_a_failed_commit_is_never_sent(kafka, monkeypatch):
    processor, sent = Counting(), []
    with pytest.raises(ExceptionGroup) as raised:
        run_with_a_late_first_commit(kafka, monkeypatch, processor, sent, SliceqError("fenced"))
    assert raised.group_contains(SliceqError, match="fenced")
    assert (processor.decided, sent, processor.durable) == (2, [1], [])


def test_a_transaction_is_cut_after_a_record_whose_output_fills_it():
    class Amplifying(Counting):
        def process(self, records):
            return [Outgoing(Topic.EVENTS, 0, None, bytes(17 << 20 if next(records) == "array" else 1))]

    loop = SimpleNamespace(_processor=Amplifying())
    outgoing, rest = PartitionLoop._process_some(loop, ["small", "array", "array", "small"])
    assert (len(outgoing), rest) == (2, ["array", "small"])
