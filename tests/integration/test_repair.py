"""`doctor`, `replay --rebuild-state` and `replay --to-topic`, on a system that is harmed on purpose."""

import asyncio
import json
import time

import pytest

from sliceq.log.kafka.cluster import partition_of
from sliceq.log.kafka.topics import with_admin
from sliceq.log.kafka.transactions import routed_event
from sliceq.runtime.ports import free_ports
from tests.support.builders import create, name_of, verb
from tests.support.lab import Lab
from tests.support.processes import eventually, sliceq
from tests.support.system import SERVICES, System, new_cluster, read_topic


@pytest.fixture(scope="module")
def lab():
    lab = Lab(hosts=2)
    lab.at(time.time())
    for id_ in "abc":
        lab.ask(id_, request_id=id_)
    lab.set_host("h2", "DOWN", reason="ECC")
    return lab


@pytest.fixture
def system(kafka, tmp_path, lab):
    """Restored from an export, by a restore that was interrupted once, and then run twice."""
    with System(kafka, tmp_path) as restored:
        asyncio.run(publish_events(restored.cluster, lab.events[:5]))
        for events in (lab.events, lab.events):
            assert restore(restored, events).exit_code == 0
        restored.start(*SERVICES)
        yield restored


async def publish_events(cluster, events):
    async with cluster.producer() as producer:
        for event in events:
            await producer.send_and_wait(
                **routed_event(compact(event), 2)._asdict() | {"topic": cluster.name("events")}
            )


def compact(event):
    return json.dumps(event, separators=(",", ":")).encode()


def restore(system, events):
    (system.folder / "export").write_bytes(b"".join(compact(event) + b"\n" for event in events))
    return system.command("replay", "--rebuild-state", "--events", system.folder / "export")


def assert_all_agree(system):
    result = eventually(lambda: (r := system.command("replay", "--verify", "--url", system.url)).exit_code == 0 and r)
    assert "agrees with the state topic and with status" in result.stdout


def test_a_restored_system_goes_on_where_the_export_ended_and_takes_no_other_history(system, lab):
    *exported, mark = system.events("lab")
    assert (exported, mark["type"]) == (lab.events, "sliceq.restored.v1")
    client = system.client("lab")
    assert client.submit(create("a", request_id="a"))["state"] == "ACTIVE"
    client.release("a")
    assert client.get("c").hosts == ["h1"]
    assert_all_agree(system)
    assert "restore onto an empty cluster" in restore(system, lab.events).stderr


def test_doctor_names_owners_and_down_hosts_and_logs_name_the_request(system):
    result = system.command("doctor", "--url", system.url)
    assert result.exit_code == 0, result.stdout
    assert f"lab (partition {partition_of('lab', 2)}): provisioner at " in result.stdout
    assert "DOWN in lab: h2 (ECC)" in result.stdout
    system.publish(create("logged", request_id="r1"), create("bad", "gpu", request_id="r2"))
    for service, wanted in (("provisioner", (name_of("logged"), "r1")), ("admission", (name_of("bad"), "r2"))):
        log = system.workers[service].log
        eventually(
            lambda log=log, wanted=wanted: (
                wanted
                in [(line.get("name"), line.get("requestId")) for line in map(json.loads, log.read_text().splitlines())]
            )
        )


def test_a_range_is_published_again_with_its_keys_but_never_to_our_own_topics(system):
    assert system.command("replay", "--to-topic", system.cluster.name("events")).exit_code == 1
    copy = "--to-topic", system.cluster.name("copy"), "--partitions", 2
    assert system.command("replay", *copy, "--name", "a").exit_code == 0
    copies, originals = (
        [(r.key, r.value, r.headers) for r in read_topic(system.cluster, topic)] for topic in ("copy", "events")
    )
    assert copies == [each for each in originals if each[0] == name_of("a").encode()] != []


def test_damaged_state_is_rebuilt_and_the_provisioner_that_ran_meanwhile_is_fenced(system):
    async def damage():
        async with system.cluster.producer() as producer:
            for key, value in {f"lab/resource/{name_of('b')}": None, "lab/host/h2": b"{", "junk": b"1"}.items():
                await producer.send_and_wait(system.cluster.name("state"), value, key.encode(), partition_of("lab", 2))

    def changes(*flags):
        shown = json.loads(system.command("replay", "--rebuild-state", "--json", *flags).stdout)
        return {(each["change"], each["key"]) for each in shown["changes"]}

    assert changes() == set()
    asyncio.run(damage())
    wanted = {("add", f"lab/resource/{name_of('b')}"), ("correct", "lab/host/h2"), ("remove", "junk")}
    assert changes("--dry-run") == changes() == wanted
    assert changes() == set()
    system.publish(create("after"))
    assert system.workers.pop("provisioner").process.wait(60) == 1
    system.start("provisioner")
    eventually(lambda: name_of("after") in [each.name for each in system.client("lab").list()])
    assert_all_agree(system)


def test_lost_state_keeps_the_provisioner_from_starting_afresh_and_rebuilding_it_repeats_nothing(system):
    system.client("lab").submit(create("gone"))
    system.publish(verb("delete", "gone"))  # a transaction of its own, right after another
    eventually(lambda: system.events("lab")[-1]["type"] == "sliceq.deleted.v1")
    before = system.events("lab")
    system.kill("provisioner")
    system.kill("status")

    asyncio.run(with_admin(system.cluster, lambda admin: admin.delete_topics([system.cluster.name("state")])))
    new_cluster(system.cluster.bootstrap, system.cluster.prefix)
    refused = sliceq(
        "serve", "provisioner", "--port", *free_ports(1), "--worker-id", "provisioner", *system.kafka_flags
    )
    assert "is empty, but has been in use" in refused.stderr
    assert "--rebuild-state" in system.command("doctor").stdout
    assert system.command("replay", "--rebuild-state").exit_code == 0

    system.rewind("provisioner", "admitted")
    system.start("provisioner", "status")
    system.client("lab").renew("a")
    assert system.events("lab")[:-1] == before
    assert_all_agree(system)
