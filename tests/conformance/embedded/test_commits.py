"""The embedded broker keeps every commit, also in a folder that Kafka 4.4.0 has damaged."""

import contextlib
import itertools
import os
import shutil
import time

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic

from scripts.pin_kafka import jars_of
from sliceq import SliceqError
from sliceq.runtime.environment import cache_folder
from sliceq_cli.stack.move import metadata, move_if_needed
from sliceq_cli.stack.move.batches import CONTROL, batches, encode, segments
from tests.conformance.embedded.load import broker_in, commit_until_sigterm, unreadable
from tests.support.processes import eventually

pytestmark = pytest.mark.timeout(600)

_OFTEN_SNAPSHOTS = {"metadata.log.max.record.bytes.between.snapshots": 1000}
TOPICS = {"committed", "aborted", "open", "followed", "half-open", "half-aborted"}
_GROUP = {"group.id": "a-reader", "enable.auto.commit": False}


def kafka_4_4():
    return jars_of("4.4.0", cache_folder() / "maven")


def transact(broker, value, *topics):
    """Gives the producer, with the transaction still open."""
    producer = Producer({**broker.clients, "transactional.id": topics[0]})
    producer.init_transactions(60)
    producer.list_topics(timeout=60)
    return go_on(producer, value, *topics)


def go_on(producer, value, *topics):
    time.sleep(0.002)  # a batch is told from the last transaction's by its time, in milliseconds
    producer.begin_transaction()
    for topic in topics:
        producer.produce(topic, value, partition=0)
    assert producer.flush(60) == 0
    return producer


def committed(broker, topic, count):
    """The offset and value of the first records that a reader gets."""
    with contextlib.closing(Consumer({**broker.clients, **_GROUP})) as consumer:
        consumer.assign([TopicPartition(topic, 0, 0)])
        return [(record.offset(), record.value()) for record in consumer.consume(count, 60)]


def cut_at(partition, offset):
    """Losing a marker leaves what KAFKA-20734 leaves, which only a race brings about."""
    batch = next(each for each in batches(segments(partition)) if each.header.offset == offset)
    assert batch.header.attributes & CONTROL
    os.truncate(batch.file, batch.position)


@pytest.fixture(scope="module")
def damaged(tmp_path_factory):
    """Of a broker that was killed. Each topic is named for what became of its first transaction."""
    folder = tmp_path_factory.mktemp("damaged")
    with broker_in(folder, kafka_4_4(), _OFTEN_SNAPSHOTS) as broker:
        admin = AdminClient(broker.clients)
        for made in admin.create_topics([NewTopic(name, 1, config={"retention.ms": "-1"}) for name in TOPICS]).values():
            made.result(60)
        transact(broker, b"old", "committed").commit_transaction(60)
        transact(broker, b"old", "aborted").abort_transaction(60)
        (followed := transact(broker, b"old", "followed")).commit_transaction(60)
        transact(broker, b"old", "half-open", "half-aborted").commit_transaction(60)
        still_open = transact(broker, b"old", "open"), go_on(followed, b"next", "followed")
        with contextlib.closing(Consumer({**broker.clients, **_GROUP})) as consumer:
            consumer.commit(offsets=[TopicPartition("committed", 0, 1)], asynchronous=False)
            for topic in TOPICS - {"open"}:
                eventually(lambda topic=topic: consumer.get_watermark_offsets(TopicPartition(topic, 0))[1] >= 2)
        eventually(lambda: len([*(folder / "log" / metadata.FOLDER).glob("*.checkpoint")]) > 1)
        broker.process.kill()
        del still_open
    half_aborted = folder / "log" / "half-aborted-0"
    _, marker = batches(segments(half_aborted))
    for topic in TOPICS - {"open"}:
        cut_at(folder / "log" / f"{topic}-0", 1)
    with marker.file.open("ab") as segment:  # as the end of its producer's next transaction would
        segment.write(encode(marker.header, [(bytes(4), bytes(6))]))
    with segments(folder / "log" / "committed-0")[-1].open("ab") as segment:
        segment.write(b"a write that was torn")
    return folder


def files_of(log):
    return {path.relative_to(log): path.read_bytes() for path in log.rglob("*") if path.is_file()}


def copy_of(damaged, folder):
    return shutil.copytree(damaged, folder, ignore=shutil.ignore_patterns("*index")) / "log"


def test_a_moved_folder_has_its_commits_offsets_and_settings_and_keeps_commits_through_sigterm(damaged, tmp_path):
    folder = shutil.copytree(damaged, tmp_path / "kafka")
    move_if_needed(folder / "log")
    with broker_in(folder) as broker:
        assert committed(broker, "committed", 1) == [(0, b"old")]
        for topic in TOPICS:
            transact(broker, b"new", topic).commit_transaction(60)
        assert committed(broker, "committed", 2) == [(0, b"old"), (2, b"new")]
        assert committed(broker, "followed", 2) == [(0, b"old"), (3, b"new")]
        for topic in ("aborted", "open", "half-open", "half-aborted"):
            assert committed(broker, topic, 1) == [(2, b"new")]
        with contextlib.closing(Consumer({**broker.clients, **_GROUP})) as consumer:
            assert consumer.committed([TopicPartition("committed", 0)], 60)[0].offset == 1
        admin = AdminClient(broker.clients)
        (settings,) = admin.describe_configs([ConfigResource("topic", "open")]).values()
        assert settings.result(60)["retention.ms"].value == "-1"
        acknowledged = commit_until_sigterm(broker)
    move_if_needed(folder / "log")
    with broker_in(folder) as broker:
        assert unreadable(broker, acknowledged) == set()


class Crash(BaseException):
    pass


def test_a_move_that_crashes_at_any_step_ends_as_one_that_did_not(damaged, tmp_path, monkeypatch):
    move_if_needed(whole := copy_of(damaged, tmp_path / "whole"))
    for step in itertools.count():
        log, steps = copy_of(damaged, tmp_path / str(step)), itertools.count()

        def crashing(call, step=step, steps=steps):
            def maybe(*arguments, **options):
                if next(steps) == step:
                    raise Crash
                return call(*arguments, **options)

            return maybe

        with monkeypatch.context() as patch, contextlib.suppress(Crash):
            for name in ("fsync", "rename", "unlink", "rmdir"):
                patch.setattr(os, name, crashing(getattr(os, name)))
            move_if_needed(log)
            break
        move_if_needed(log)
        assert files_of(log) == files_of(whole)
    assert step > 10


def test_a_folder_whose_metadata_lacks_a_partition_is_left_as_it_is(damaged, tmp_path):
    log = copy_of(damaged, tmp_path / "kafka")
    (log / "open-0" / "partition.metadata").write_text("version: 0\ntopic_id: c29tZS1vdGhlci10b3BpYw")
    before = files_of(log)
    with pytest.raises(SliceqError, match="lacks open-0"):
        move_if_needed(log)
    assert files_of(log) == before


@pytest.mark.slow
def test_the_commits_that_4_4_0_really_loses_come_back_and_no_more_are_lost(tmp_path):
    for attempt in range(10):
        with broker_in(folder := tmp_path / str(attempt), kafka_4_4()) as broker:
            acknowledged = commit_until_sigterm(broker)
        with broker_in(shutil.copytree(folder, tmp_path / f"unmoved-{attempt}"), kafka_4_4()) as broker:
            if unreadable(broker, acknowledged, seconds=20):
                break
    else:
        pytest.fail("this load no longer makes 4.4.0 lose a commit, so it shows nothing")
    move_if_needed(folder / "log")
    for _ in range(4):
        with broker_in(folder) as broker:
            assert unreadable(broker, acknowledged) == set()
            acknowledged |= commit_until_sigterm(broker)
