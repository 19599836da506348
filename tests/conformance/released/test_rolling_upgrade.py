"""The release's services and today's, side by side under the chaos workload."""

import contextlib
import re
import signal
import sys

import httpx
import pytest

from sliceq_cli.stack.kafka_install import KAFKA_VERSION
from tests.chaos.run import begin_workload, heal_and_judge
from tests.chaos.site import BROKERS, Site
from tests.chaos.workload import LOCATIONS
from tests.support.processes import metric, sliceq

TODAY = sys.executable
FIRST = ("status1", "admission1", "provisioner1")
SECOND = ("provisioner2", "admission2", "status2")
_EVENTS_OF_PROOF = 10


def seqs_owned_by(site, provisioner):
    with contextlib.suppress(httpx.TransportError):
        seqs = {at: metric(site.urls[provisioner], "sliceq_location_seq", location=at) for at in LOCATIONS}
        return {at: seq for at, seq in seqs.items() if seq is not None}
    return {}


def await_writes(site, **pythons):
    """Until each of these provisioners, run by that interpreter, has taken the log of a location of its own further."""
    first_seen = {}

    def has_written(name):
        owned = seqs_owned_by(site, name).items()
        return any(seq >= first_seen.setdefault((name, at), seq) + _EVENTS_OF_PROOF for at, seq in owned)

    site.until(site.workers_are_ready, "the services were not ready")
    site.until(lambda: {has_written(name) for name in pythons} == {True}, "a provisioner wrote nothing")
    assert {name: site.children[name].process.args[0] for name in pythons} == pythons


def kill(site, *names):
    for name in names:
        site.strike(name, signal.SIGKILL)
        site.children[name].process.wait()
        site.heal(name)


def check_upgrade_is_refused(site, services):
    result = sliceq("upgrade", "--kafka", site.kafka)
    assert result.returncode == 1, result.stdout
    assert sorted(re.findall(r"\b(admission|provisioner|status) \S", result.stderr)) == services, result.stderr
    return result.stderr


def down_with_a_cause(workload, at):
    """Straight to Kafka, so that no status can refuse it first."""
    return workload.publish({"setHost": {"location": at, "host": f"{at}-g4", "state": "DOWN", "cause": "ECC"}}, "admin")


@pytest.mark.timeout(1200)
def test_a_system_under_load_is_upgraded_rolled_back_and_upgraded_again_and_breaks_no_guarantee(release, tmp_path):
    with Site(tmp_path, brokers=BROKERS[:1], kafka_version=KAFKA_VERSION) as site:
        site.start(tombstone_seconds=120, python=release.python)
        workload = begin_workload(site, seed=1)
        with workload.running():
            await_writes(site, provisioner1=release.python, provisioner2=release.python)

            for name in FIRST:
                site.replace([name], TODAY)
            await_writes(site, provisioner1=TODAY, provisioner2=release.python)
            too_early = [down_with_a_cause(workload, at) for at in LOCATIONS]
            kill(site, "provisioner1", "admission2")
            await_writes(site, provisioner1=TODAY, provisioner2=release.python)
            kill(site, "provisioner2", "status1")
            await_writes(site, provisioner1=TODAY, provisioner2=release.python)

            # Only today's admission is left to take these, and some are for the release's provisioner.
            site.replace(["admission2"], TODAY)
            too_early += [down_with_a_cause(workload, at) for at in LOCATIONS]
            await_writes(site, provisioner1=TODAY, provisioner2=release.python)
            site.replace(["provisioner2"], TODAY)
            check_upgrade_is_refused(site, ["status"])
            site.replace(["status2"], TODAY)
            await_writes(site, provisioner1=TODAY, provisioner2=TODAY)

            for half in (SECOND, FIRST):
                site.replace(half, release.python)
            await_writes(site, provisioner1=release.python, provisioner2=release.python)

            site.replace(SECOND, TODAY)
            # Two of these are back under worker ids that today's code has had.
            refusal = check_upgrade_is_refused(site, ["admission", "provisioner", "status"])
            assert {"admission1", "provisioner1"} <= set(refusal.split())
            site.replace(FIRST, TODAY)
            upgrade = sliceq("upgrade", "--kafka", site.kafka)
            assert upgrade.returncode == 0, upgrade.stderr
            await_writes(site, provisioner1=TODAY, provisioner2=TODAY)
            in_time = [down_with_a_cause(workload, at) for at in LOCATIONS]
            kill(site, "provisioner1", "status2")
            await_writes(site, provisioner1=TODAY, provisioner2=TODAY)
        outcome = heal_and_judge(site, workload)

    assert outcome.violations == []
    assert min(outcome.figures["grants"], outcome.figures["driver calls"]) > 0
    answers = {event["data"].get("requestId"): event["type"] for event in outcome.history.events}
    assert {answers[request_id] for request_id in too_early} == {"sliceq.refused.v1"}
    assert {answers[request_id] for request_id in in_time} == {"sliceq.host-changed.v1"}
