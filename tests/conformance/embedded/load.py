"""A lone broker that gets SIGTERM while producers commit. Nothing of sliceq's services takes part."""

import contextlib
import itertools
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from sliceq.runtime.ports import free_ports
from sliceq_cli.stack.broker import prepare_broker
from sliceq_cli.stack.children import Child, stop_together
from tests.support.processes import accepts_connections, eventually

TOPIC, PARTITIONS, PRODUCERS = "load", 4, 8


@contextlib.contextmanager
def broker_in(folder, jars=None, settings=None):
    port, controller_port = free_ports(2)
    command = prepare_broker(folder, port, controller_port, settings or {}, jars=jars)
    broker = Child("kafka", command, folder / "kafka.log", folder)
    broker.clients = {"bootstrap.servers": f"127.0.0.1:{port}", "log_level": 0}
    try:
        eventually(lambda: accepts_connections(port), 120)
        yield broker
    finally:
        stop_together([broker])


def commit_until_sigterm(broker):
    """Gives the records of every commit that was acknowledged."""
    admin, acknowledged, stopped = AdminClient(broker.clients), set(), threading.Event()
    if TOPIC not in admin.list_topics(timeout=60).topics:
        admin.create_topics([NewTopic(TOPIC, PARTITIONS)])[TOPIC].result(60)

    def commit(name):
        producer = Producer(
            {
                **broker.clients,
                "transactional.id": name,
                "transaction.timeout.ms": 5000,
                "linger.ms": 0,
                "retry.backoff.ms": 1,
            }
        )
        producer.init_transactions(60)
        producer.list_topics(TOPIC, 60)
        with contextlib.suppress(KafkaException):
            for number in itertools.takewhile(lambda _: not stopped.is_set(), itertools.count()):
                records = {(partition, f"{name} {number}".encode()) for partition in range(PARTITIONS)}
                producer.begin_transaction()
                for partition, value in records:
                    producer.produce(TOPIC, value, partition=partition)
                producer.commit_transaction(3)
                acknowledged.update(records)
        producer.purge()

    with ThreadPoolExecutor(PRODUCERS) as threads:
        working = [threads.submit(commit, uuid.uuid4().hex) for _ in range(PRODUCERS)]
        try:
            eventually(lambda: len(acknowledged) > 50 * PRODUCERS)
            stop_together([broker])
        finally:
            stopped.set()
        for each in working:
            each.result()
    return acknowledged


def unreadable(broker, acknowledged, seconds=60):
    """Those that a reader of committed records has not got in that time."""
    consumer, missing = Consumer({**broker.clients, "group.id": "look"}), set(acknowledged)
    consumer.assign([TopicPartition(TOPIC, partition, 0) for partition in range(PARTITIONS)])
    deadline = time.monotonic() + seconds
    while missing and time.monotonic() < deadline:
        missing -= {(each.partition(), each.value()) for each in consumer.consume(10_000, 0.2)}
    consumer.close()
    return missing
