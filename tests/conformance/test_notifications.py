"""`up` with notification targets: real mail and webhooks, through outages of the targets and of the notifier."""

import json
import socket

import pytest

from sliceq import Client
from sliceq.runtime.ports import free_ports
from sliceq_cli.stack.children import Child, stop_together
from sliceq_notifier.store import Place, Store
from tests.support.builders import location
from tests.support.inboxes import SECRET, MailServer, Webhook
from tests.support.processes import SLICEQ, eventually, metric, sliceq
from tests.support.up import Up


@pytest.fixture(scope="module")
def lab(kafka, tmp_path_factory):
    folder, mail = tmp_path_factory.mktemp("notifications"), MailServer()
    with Webhook() as hook, socket.create_server(("127.0.0.1", 0)) as silent:
        targets = {
            "mail": {**mail.target(), "default": True},
            "hook": {"cloudEvents": {"url": hook.url, "secret": SECRET}},
            "silent": {"slack": {"url": f"http://127.0.0.1:{silent.getsockname()[1]}/hush"}},
        }
        (folder / "targets.yaml").write_text(json.dumps({"targets": targets}))
        flags = ["--notify-targets", folder / "targets.yaml", "--kafka", kafka, "--topic-prefix", folder.name]
        with Up(folder, {"lab": location()}, *flags) as up:
            groups = json.loads((folder / "data/targets.json").read_text())
            (address,) = (each["targets"][0] for each in groups if each["labels"]["job"] == "sliceq-notifier")
            up.mail, up.hook, up.notifier, up.folder = mail, hook, f"http://{address}", folder
            up.flags = flags
            up.client = Client(up.url, owner="ada", retry_seconds=30)
            yield up


def waiting(lab, target):
    return metric(lab.notifier, "sliceq_notifications_waiting", target=target)


def test_a_user_chooses_among_the_operators_targets(lab):
    assert [each["name"] for each in json.loads(sliceq("notify-targets", "--json", "--url", lab.url).stdout)] == [
        "mail",
        "hook",
        "silent",
    ]
    refused = sliceq("create", "x", "-t", "gpu-1", "--notify", "end", "--notify-to", "pager", "--url", lab.url)
    assert (refused.returncode, "among: mail, hook, silent" in refused.stderr) == (1, True)


def test_a_dead_target_delays_no_other_and_a_killed_notifier_loses_nothing(lab):
    flags = ["--notify", "start,end", "--notify-to", "silent,mail,hook", "--owner", "ada", "--url", lab.url]
    assert sliceq("create", "a", "-t", "gpu-8", *flags).returncode == 0
    eventually(lambda: lab.hook.calls and waiting(lab, "hook") == 0)
    assert (waiting(lab, "mail"), waiting(lab, "silent")) == (1, 1)
    eventually(lambda: metric(lab.notifier, "sliceq_notify_target_down", target="mail") == 1)
    assert metric(lab.notifier, "sliceq_notifications_oldest_seconds", target="mail") > 0

    lab.child("notifier").kill()
    lab.client.release("a")
    lab.client.create("bounces", "gpu-64", notify="end", notify_to="hook")
    with lab.mail:
        eventually(lambda: len(lab.mail.messages) >= 2 and len(lab.hook.calls) >= 3)
        eventually(lambda: waiting(lab, "mail") == waiting(lab, "hook") == 0)
    assert lab.mail.subjects() == ["default/a has started", "default/a has ended: RELEASED"]
    assert {message["To"] for message in lab.mail.messages} == {"ada@example.org"}
    told = sorted((event["subject"].rpartition("/")[2], event["data"]["occasion"]) for event in lab.hook.bodies())
    assert told == [("a", "END"), ("a", "START"), ("bounces", "END")]
    assert waiting(lab, "silent") == 2
    assert "hush" not in (lab.folder / "data/logs/notifier.log").read_text()


@pytest.mark.parametrize("offset", [2, 10**9], ids=["another record is there", "the log is shorter"])
def test_after_a_restore_the_notifier_reads_afresh_and_does_not_go_by_its_old_place(lab, tmp_path, offset):
    name = lab.client.create(f"at-{offset}", "gpu-64", notify="end", notify_to="hook").name
    store = Store(tmp_path / "notifier.sqlite")
    for partition in range(4):
        store.move(partition, Place(offset, checksum=0, time=0))
    store.commit()
    store.close()
    flags = ["--port", *free_ports(1), "--data", tmp_path, *lab.flags]
    second = Child("notifier", [SLICEQ, "serve", "notifier", *map(str, flags)], tmp_path / "log")
    try:
        eventually(lambda: [event["subject"] for event in lab.hook.bodies()].count(name) == 2)  # one from each
    finally:
        second.process.kill()
        stop_together([second])
    assert "reading them afresh" in second.log.read_text()
