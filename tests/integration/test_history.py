"""`replay` and `audit`, on Kafka."""

import asyncio
import json

from aiokafka import TopicPartition
from aiokafka.admin import RecordsToDelete

from sliceq.log.kafka.dead_letters import dead_letter
from sliceq.log.kafka.topics import with_admin
from sliceq.model.times import to_rfc3339
from sliceq.parsing.documents import Invalid
from sliceq.runtime.clock import now
from tests.support.builders import create, location
from tests.support.processes import eventually, sliceq
from tests.support.system import System


def test_a_live_systems_log_agrees_with_its_state_and_status_and_its_export_audits_the_same(system, tmp_path):
    client = system.add_location(location())
    client.create("a", "gpu-2")
    result = system.command("replay", "--verify", "--url", system.url, "--export", tmp_path / "out")
    assert f"agrees with the state topic and with status at {system.url}" in result.stdout, result.stderr
    audit = "audit", "--json", "--location", client.location
    (row,) = json.loads(system.command(*audit).stdout)
    assert (row["host"], row["chips"]) == ("h1", [0, 1])
    assert json.loads(sliceq(*audit, "--events", tmp_path / "out").stdout) == [row]


def test_a_log_whose_old_events_are_gone_is_not_taken_for_an_empty_one(kafka, tmp_path):
    system = System(kafka, tmp_path)
    system.publish({"any": "event"}, topic="events")

    sources = [TopicPartition(system.cluster.name("events"), partition) for partition in range(2)]
    everything = dict.fromkeys(sources, RecordsToDelete(-1))
    asyncio.run(with_admin(system.cluster, lambda admin: admin.delete_records(everything)))
    result = system.command("audit")
    assert (result.exit_code, "The log is incomplete" in result.stderr) == (1, True)


def test_dead_letters_are_grouped_by_cause_whatever_their_values(system):
    bad = [create(f"a {n}", "gpu-1") for n in range(30)] + [
        create("a", body={"scheduling": {"requeue": n}}) for n in range(20)
    ]
    list_own = "dead-letters", "list", "--since", to_rfc3339(now())  # other tests share the system
    system.publish(*bad, *(b"{" + b" " * n + b"?" for n in range(10)))

    def counts():
        groups = json.loads(system.command(*list_own, "--json").stdout)
        return [(group["count"], len(group["samples"])) for group in groups[:3]]

    eventually(lambda: counts() == [(30, 3), (20, 3), (10, 3)])
    listing = system.command(*list_own, "--cause", "requeue").stdout
    assert listing.startswith("20 x create.queuedResource.scheduling.requeue: must be true or false, not …\n")


def test_redriving_twice_makes_no_second_request(system, tmp_path):
    client = system.add_location(location())
    at, file = client.location, tmp_path / "corrected.jsonl"
    # As if an older release had refused the first. The second is a producer's try at an operator's verb.
    letters = [create("as-it-was", at=at), {"setHost": {"location": at, "host": "h1", "state": "DOWN"}}]

    async def refuse():
        async with system.cluster.producer() as producer:
            for offset, letter in enumerate(letters):
                origin, cause = (system.cluster.name("requests"), 0, offset), Invalid((), at)
                _, _, _, value, headers = dead_letter(origin, None, json.dumps(letter).encode(), cause)
                await producer.send_and_wait(system.cluster.name("dead-letters"), value, headers=headers)

    def redrive(*flags):
        return system.command("dead-letters", "redrive", *flags)

    def answers():
        return [
            event["type"] for event in system.events(at) if event["data"].get("requestId", "").startswith("redrive")
        ]

    asyncio.run(refuse())
    file.write_text(json.dumps(create("corrected", at=at)) + "\n{")
    assert "line 2: the record is not valid JSON" in redrive("--from", file).stderr
    file.write_text(json.dumps(create("corrected", at=at)) + "\n\n")
    assert redrive("--from", file, "--dry-run").stdout == "Would publish 1 record.\n"
    for rounds in (1, 2):
        assert redrive("--from", file).exit_code == 0
        assert "1 were left out" in redrive("--cause", at).stderr
        eventually(lambda rounds=rounds: len(answers()) == 2 * rounds)
    assert answers() == ["sliceq.state-changed.v1"] * 2 + ["sliceq.acknowledged.v1"] * 2
