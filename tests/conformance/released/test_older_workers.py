"""A new worker that starts too soon does no harm: it waits for the last release's to leave their group."""

from sliceq.runtime.ports import free_ports
from sliceq_cli.stack.children import Child, stop_together
from tests.support.builders import LOCATION, create, location
from tests.support.processes import SLICEQ, eventually, is_ready
from tests.support.system import System

WORKERS = ("admission", "provisioner")


def test_a_new_worker_waits_while_an_old_one_is_in_its_group_and_then_takes_over(kafka, last_release, tmp_path):
    def start(name, program):
        (port,) = free_ports(1)
        command = [program, "serve", name.split("-")[1], *system.kafka_flags, "--port", str(port)]
        system.urls[name] = f"http://127.0.0.1:{port}"
        system.workers[name] = Child(name, command, tmp_path / f"{name}.log")

    def events_once_active(id_):
        system.publish(create(id_))
        eventually(lambda: any(e["data"].get("to") == "ACTIVE" and id_ in e["subject"] for e in system.events()))
        return system.events(LOCATION)

    def formats(events):
        return [event["data"]["format"] for event in events if event["type"] == "sliceq.format-raised.v1"]

    with System(kafka, tmp_path) as system:
        for service in WORKERS:
            start(f"old-{service}", last_release.sliceq)
        eventually(lambda: all(map(is_ready, system.urls.values())))
        system.publish({"applyFleet": {"locations": {LOCATION: location()}}}, topic="admin")
        eventually(system.events)

        for service in WORKERS:
            start(f"new-{service}", SLICEQ)
        new = [system.workers[f"new-{service}"] for service in WORKERS]
        eventually(lambda: all("older release" in each.log.read_text() for each in new))
        assert formats(events_once_active("by-the-old")) == [2]
        assert not any(is_ready(system.urls[each.name]) for each in new)

        stop_together([system.workers["old-admission"]])
        system.kill("old-provisioner")  # it stays in the group until its session is over
        events = events_once_active("by-the-new")
        assert formats(events) == [2, 3]
        assert [event["data"]["seq"] for event in events] == list(range(1, len(events) + 1))
        eventually(lambda: all(is_ready(system.urls[each.name]) for each in new))
