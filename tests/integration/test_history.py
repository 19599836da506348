"""`replay` and `audit`, on Kafka."""

import asyncio
import json

from aiokafka import TopicPartition
from aiokafka.admin import RecordsToDelete

from tests.support.builders import location
from tests.support.processes import sliceq
from tests.support.system import System


def on(cluster, *arguments):
    return sliceq(*arguments, "--kafka", cluster.bootstrap, "--topic-prefix", cluster.prefix)


def test_a_live_systems_log_agrees_with_its_state_and_status_and_its_export_audits_the_same(system, tmp_path):
    client = system.add_location(location())
    client.create("a", "gpu-2")
    result = on(system.cluster, "replay", "--verify", "--url", system.url, "--export", tmp_path / "out")
    assert f"agrees with the state topic and with status at {system.url}" in result.stdout, result.stderr
    audit = "audit", "--json", "--location", client.location
    (row,) = json.loads(on(system.cluster, *audit).stdout)
    assert (row["host"], row["chips"]) == ("h1", [0, 1])
    assert json.loads(sliceq(*audit, "--events", tmp_path / "out").stdout) == [row]


def test_a_log_whose_old_events_are_gone_is_not_taken_for_an_empty_one(kafka, tmp_path):
    system = System(kafka, tmp_path)
    system.publish({"any": "event"}, topic="events")

    async def expire_everything():
        sources = [TopicPartition(system.cluster.name("events"), partition) for partition in range(2)]
        admin = system.cluster.admin()
        await admin.start()
        await admin.delete_records(dict.fromkeys(sources, RecordsToDelete(-1)))
        await admin.close()

    asyncio.run(expire_everything())
    result = on(system.cluster, "audit")
    assert (result.returncode, "The log is incomplete" in result.stderr) == (1, True)
