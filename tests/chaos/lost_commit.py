"""KAFKA-20734: the coordinator takes a partition with no leader for a deleted one, and leaves its transaction open."""

import contextlib
import signal

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import NewTopic

from scripts.pin_kafka import jars_of
from sliceq.runtime.environment import cache_folder
from tests.chaos.history import QUIET
from tests.chaos.site import Site

_TOPIC, _NO_LEADER = "on-one-broker", -1


def keeps_a_commit(folder, kafka_version):
    """Nothing of sliceq's takes part."""
    with Site(folder, jars=jars_of(kafka_version, cache_folder() / "maven")) as site:
        site.start_brokers()
        site.admin.create_topics([NewTopic(_TOPIC, 1, replica_assignment=[[3]], config={"min.insync.replicas": 1})])
        site.until(lambda: _leader(site) == 3, "the topic was not made")
        producer = Producer({"bootstrap.servers": site.kafka, "transactional.id": "any", **QUIET})
        producer.init_transactions(60)
        producer.begin_transaction()
        producer.produce(_TOPIC, b"committed")
        assert producer.flush(60) == 0

        site.strike("broker3", signal.SIGKILL)
        site.until(lambda: _leader(site) == _NO_LEADER, "the broker was not missed")
        producer.commit_transaction(60)
        site.heal("broker3")
        site.until(lambda: _leader(site) == 3, "the broker did not return")

        assert _is_read(site, "read_uncommitted")
        return _is_read(site, "read_committed")


def _leader(site):
    with contextlib.suppress(KafkaException, KeyError):
        return site.admin.list_topics(timeout=2).topics[_TOPIC].partitions[0].leader


def _is_read(site, isolation):
    consumer = Consumer({"bootstrap.servers": site.kafka, "group.id": "look", "isolation.level": isolation, **QUIET})
    consumer.assign([TopicPartition(_TOPIC, 0, 0)])
    message = consumer.poll(20)
    consumer.close()
    return message is not None and message.value() == b"committed"
