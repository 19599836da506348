"""The embedded broker keeps every commit, also in a folder that Kafka 4.4.0 has damaged."""

import contextlib
import itertools
import os
import shutil

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic

from scripts.pin_kafka import jars_of
from sliceq import SliceqError
from sliceq_cli.stack.kafka_install import cache_folder
from sliceq_cli.stack.move import metadata, move_if_needed
from sliceq_cli.stack.move.batches import CONTROL, batches, segments
from tests.conformance.embedded.load import broker_in, commit_until_sigterm, unreadable
from tests.support.processes import eventually

pytestmark = pytest.mark.timeout(600)

_OFTEN_SNAPSHOTS = {"metadata.log.max.record.bytes.between.snapshots": 1000}
_GROUP = {"group.id": "a-reader", "enable.auto.commit": False}


def kafka_4_4():
    return jars_of("4.4.0", cache_folder() / "maven")


def transact(broker, topic, value):
    producer = Producer({**broker.clients, "transactional.id": topic})
    producer.init_transactions(60)
    producer.list_topics(topic, 60)
    producer.begin_transaction()
    producer.produce(topic, value, partition=0)
    assert producer.flush(60) == 0
    return producer


def committed(broker, topic, count):
    """The offset and value of the first records that a reader gets."""
    with contextlib.closing(Consumer({**broker.clients, **_GROUP})) as consumer:
        consumer.assign([TopicPartition(topic, 0, 0)])
        return [(record.offset(), record.value()) for record in consumer.consume(count, 60)]


def lose_the_marker(partition):
    """Leaves what KAFKA-20734 leaves, which only a race brings about."""
    *_, last = batches(segments(partition))
    assert last.header.attributes & CONTROL
    os.truncate(last.file, last.position)


@pytest.fixture(scope="module")
def damaged(tmp_path_factory):
    """Of a broker that was killed. Each topic is named for how its one transaction ended."""
    folder = tmp_path_factory.mktemp("damaged")
    with broker_in(folder, kafka_4_4(), _OFTEN_SNAPSHOTS) as broker:
        admin = AdminClient(broker.clients)
        topics = [NewTopic(name, 1, config={"retention.ms": "-1"}) for name in ("committed", "aborted", "open")]
        for made in admin.create_topics(topics).values():
            made.result(60)
        transact(broker, "committed", b"old").commit_transaction(60)
        transact(broker, "aborted", b"old").abort_transaction(60)
        still_open = transact(broker, "open", b"old")
        with contextlib.closing(Consumer({**broker.clients, **_GROUP})) as consumer:
            consumer.commit(offsets=[TopicPartition("committed", 0, 1)], asynchronous=False)
            for topic in ("committed", "aborted"):
                eventually(lambda topic=topic: consumer.get_watermark_offsets(TopicPartition(topic, 0))[1] == 2)
        eventually(lambda: len([*(folder / "log" / metadata.FOLDER).glob("*.checkpoint")]) > 1)
        broker.process.kill()
        del still_open
    for topic in ("committed", "aborted"):
        lose_the_marker(folder / "log" / f"{topic}-0")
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
        for topic in ("committed", "aborted", "open"):
            transact(broker, topic, b"new").commit_transaction(60)
        assert committed(broker, "committed", 2) == [(0, b"old"), (2, b"new")]
        assert committed(broker, "aborted", 1) == committed(broker, "open", 1) == [(2, b"new")]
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
    acknowledged = set()
    for _ in range(10):
        with broker_in(tmp_path, kafka_4_4()) as broker:
            if unreadable(broker, acknowledged, seconds=20):
                break
            acknowledged |= commit_until_sigterm(broker)
    else:
        pytest.fail("this load no longer makes 4.4.0 lose a commit, so it shows nothing")
    move_if_needed(tmp_path / "log")
    for _ in range(4):
        with broker_in(tmp_path) as broker:
            assert unreadable(broker, acknowledged) == set()
            acknowledged |= commit_until_sigterm(broker)
