"""Status reports an attempt that it will not launch."""

import pytest

from tests.support.agent_lab import AgentLab


@pytest.mark.parametrize("is_a_job", [True, False])
def test_it_fails_for_good_once_its_hosts_are_clear_and_frees_their_chips(is_a_job):
    lab = AgentLab()
    if is_a_job:
        lab.submit("a", "gpu-32", start=False, job_fields={"retries": 3})
    else:
        lab.ask("a", "gpu-32")
    lab.submit("next", start=False)
    lab.work("a", refusal="its owner has left")
    assert (lab["a"].state, lab["next"].state) == ("PROVISIONING", "WAITING_FOR_RESOURCES")
    lab.work("a", gone=True)
    assert lab.path("a")[-2:] == ["PROVISIONING", "FAILED"]
    assert (lab["a"].cause, lab["a"].error.message) == ("LAUNCH_REFUSED", "it may not start: its owner has left")
    outcome = lab["a"].outcome
    assert (outcome and (outcome.status, outcome.message)) == (("FAILED", lab["a"].error.message) if is_a_job else None)
    assert lab["next"].state == "PROVISIONING"


def test_a_refusal_that_comes_after_its_start_changes_nothing():
    lab = AgentLab()
    lab.submit("a")
    assert lab.work("a", refusal="this replica has no key") == []
    assert lab["a"].state == "ACTIVE"
