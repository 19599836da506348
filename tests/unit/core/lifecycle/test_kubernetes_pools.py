"""What a Kubernetes pool adds to a pool with agents."""

import pytest

from sliceq.model.agents import WorkReport
from tests.support.agent_lab import AgentLab, job
from tests.support.lab import refusal

KUBERNETES = {"kind": "kubernetes", "silenceSeconds": 60}


@pytest.fixture
def lab():
    lab = AgentLab(hosts=2, driver=KUBERNETES)
    lab.ask("a", "gpu-16")
    return lab


def test_a_failed_start_keeps_its_chips_until_every_host_is_clear(lab):
    lab.work("a", "h2", failure="a pod is not ready")
    assert lab.work("a", "h1", failure="nor is this one") == []
    lab.work("a")
    lab.work("a", "h1", gone=True)
    assert (lab["a"].state, len(lab["a"].placement)) == ("PROVISIONING", 2), "a late start does not undo it"
    lab.work("a", "h2", gone=True)
    assert lab.ending("a") == ("WAITING_FOR_RESOURCES", "DRIVER_FAILED", None, None)
    assert (lab["a"].failed_hosts, "a pod is not ready" in lab["a"].error.message) == (("h2",), True)


def test_the_third_failed_start_is_the_last(lab):
    for second in (10, 30, 60):
        lab.work("a", "h1", failure="late")
        lab.work("a", gone=True)
        lab.at(second)
    assert lab.ending("a")[:2] == ("FAILED", "DRIVER_FAILED")


def test_a_failure_that_comes_after_the_start_changes_nothing(lab):
    lab.work("a")
    assert lab.tell(work=(WorkReport(lab.name("a"), lab["a"].progress.order, "h1", failure="late"),)) == []


def test_a_notice_ends_as_soon_as_the_pods_are_gone():
    lab = AgentLab(hosts=1, driver=KUBERNETES)
    lab.ask("spot", "gpu-8", tier="spot", requeue=True)
    lab.work("spot")
    lab.ask("urgent", "gpu-8")
    lab.work("spot", gone=True)
    assert (lab["spot"].state, lab["urgent"].state) == ("WAITING_FOR_RESOURCES", "PROVISIONING")


def test_a_cordoned_node_keeps_its_work_and_one_that_is_not_ready_loses_it(lab):
    lab.work("a")
    lab.agent("h1", problem="cordoned", cause="NODE_CORDONED")
    assert (lab.host("h1"), lab["a"].state) == (("DRAINING", "NODE_CORDONED"), "ACTIVE")
    lab.agent("h1", problem="not ready", cause="NODE_NOT_READY")
    assert lab.host("h1") == ("DOWN", "NODE_NOT_READY")
    assert lab.ending("a")[:3] == ("SUSPENDING", "HOST_LOST", "NODE_NOT_READY")
    lab.agent("h1")
    assert lab.host("h1") == "UP"


def test_a_silent_controller_loses_no_work_however_small_its_pool(lab):
    lab.work("a")
    lab.heartbeats(300)
    assert (lab.host("h1"), lab["a"].state) == (("DRAINING", "POOL_SILENT"), "ACTIVE")


def test_a_job_has_an_image_on_a_kubernetes_pool_and_on_no_other(lab):
    assert "give --image" in str(refusal(lab.ask("b", "gpu-1", body=job())))
    assert "runs no containers" in str(refusal(AgentLab().ask("b", "gpu-1", body=job(image="train"))))
