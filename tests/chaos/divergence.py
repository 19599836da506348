"""A broker that is away for longer than tombstones are kept brings deleted keys back. Both cures must work."""

import os
import signal
import subprocess
import sys
from shutil import rmtree

from confluent_kafka import Consumer, ElectionType, KafkaError, KafkaException, TopicPartition
from tenacity import retry, retry_if_exception_type, stop_after_delay

from sliceq.log.kafka.cluster import partition_of
from tests.chaos.history import QUIET
from tests.chaos.site import WORKERS, Site
from tests.support.builders import LOCATION, location

_STATE = TopicPartition("sliceq.state", partition_of(LOCATION, 4))


def rebuild_state(site, _broker):
    assert _sliceq(site, "replay", "--rebuild-state").returncode == 0


def discard_its_copy(site, broker):
    site.strike(broker, signal.SIGKILL)
    site.children[broker].process.wait()
    for folder in (site.folder / broker).glob("*/sliceq.state-*"):
        rmtree(folder)
    _bring_back_as_leader(site, broker)


def diverge_and_cure(folder, cure):
    with Site(folder) as site:
        site.start(tombstone_seconds=0)
        client = site.client(project="vision", location=LOCATION, retry_seconds=120)
        client.apply_fleet({"locations": {LOCATION: location()}})
        for name in ("kept", "ghost"):
            client.create(name, "gpu-8")
        broker = f"broker{_replicas(site).replicas[0]}"
        site.strike(broker, signal.SIGKILL)
        site.until(lambda: len(_replicas(site).isrs) == 2, "the broker was not missed")
        client.delete("ghost", force=True)
        site.until(lambda: client.renew("kept") and not _has_ghost(site), "the tombstone was not compacted away")
        _bring_back_as_leader(site, broker)

        for name in WORKERS:
            site.strike(name, signal.SIGKILL)
            site.heal(name)
        logs = [site.folder / f"provisioner{n}.log" for n in (1, 2)]
        site.until(lambda: any("live keys" in log.read_text() for log in logs), "no provisioner refused the state")
        assert "live keys" in _sliceq(site, "doctor").stdout

        cure(site, broker)
        site.until(site.workers_are_ready, "the services were not ready")
        client.create("new", "gpu-8")
        assert [each.name.rpartition("/")[2] for each in client.list()] == ["kept", "new"]
        assert _sliceq(site, "replay", "--verify", "--url", site.urls["status1"]).returncode == 0


def _sliceq(site, *arguments):
    command = [sys.executable, "-m", "sliceq", *arguments, "--kafka", site.kafka]
    environment = {**os.environ, "SLICEQ_TOKEN": site.tokens.operator}
    return subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True)


@retry(retry=retry_if_exception_type(KafkaException), stop=stop_after_delay(60), reraise=True)
def _replicas(site):
    """In short attempts: one that is addressed to a broker just killed waits out its whole time-out."""
    return site.admin.list_topics(timeout=2).topics[_STATE.topic].partitions[_STATE.partition]


def _bring_back_as_leader(site, broker):
    def leads():
        site.admin.elect_leaders(ElectionType.PREFERRED, [_STATE]).result(60)
        return f"broker{_replicas(site).leader}" == broker

    site.until(lambda: not site.brokers_are_in_sync(), "the broker was not missed")
    site.heal(broker)
    site.until(site.brokers_are_in_sync, "the brokers were not in sync")
    site.until(leads, "the broker did not lead")


def _has_ghost(site):
    consumer = Consumer({"bootstrap.servers": site.kafka, "group.id": "look", "enable.partition.eof": True, **QUIET})
    consumer.assign([TopicPartition(_STATE.topic, _STATE.partition, 0)])
    keys = []
    while not (message := consumer.poll(60)).error():
        keys.append(message.key())
    consumer.close()
    assert message.error().code() == KafkaError._PARTITION_EOF, message.error()
    return any(key.endswith(b"/ghost") for key in keys)
