"""A job that has ended runs again under its name."""

import pytest

from sliceq.core.lifecycle.milestones import milestones_of
from tests.support.agent_lab import AgentLab
from tests.support.builders import verb
from tests.support.lab import refusal


@pytest.fixture
def lab():
    return AgentLab(hosts=2)


def test_a_rerun_is_a_new_request_with_the_same_job_id_and_its_later_changes(lab):
    lab.submit("a")
    lab.do("update", "a", priority=7)
    lab.exit("a", 1)
    old = lab["a"]
    lab.at(50)
    lab.do("rerun", "a")
    new = lab["a"]
    assert (new.state, new.attempt, new.outcome, new.spec.arrival) == ("PROVISIONING", 1, None, 50_000)
    assert (new.uid != old.uid, new.number, new.spec.priority) == (True, old.number, 7)
    lab.exit("a", 0)
    lab.do("rerun", "a")
    assert lab["a"].number == old.number


def test_a_repeated_rerun_runs_once(lab):
    lab.submit("a")
    lab.exit("a", 1)
    lab.do("rerun", "a", request_id="once")
    lab.exit("a", 1)
    assert [each["type"] for each in lab.do("rerun", "a", request_id="once")] == ["sliceq.acknowledged.v1"]


def test_only_the_failed_tasks_run_again_and_the_array_then_succeeds(lab):
    lab.submit("s", "gpu-1", array="0-3%2")
    for index, code in enumerate([0, 1, 0, 1]):
        lab.exit(f"s-{index}", code)
    assert milestones_of(lab.location, lab.name("s")).failed
    lab.do("rerun", "s", failed=True)
    assert lab.states("s-0", "s-1", "s-2", "s-3") == ["SUSPENDED", "PROVISIONING", "SUSPENDED", "PROVISIONING"]
    lab.submit("report", after="s")
    for index in (1, 3):
        lab.exit(f"s-{index}", 0)
    assert lab["report"].placement


def test_tasks_that_were_cancelled_as_one_come_back_as_one_within_the_arrays_limit(lab):
    lab.submit("s", "gpu-1", array="1-1000000%2", paused=True)
    lab.do("release", "s")
    number = lab["s-900"].number
    assert len(lab.do("rerun", "s", failed=True)) < 30
    assert [bool(lab[f"s-{index}"].placement) for index in (1, 2, 3)] == [True, True, False]
    assert lab["s-900"].number == number


def test_an_array_whose_failed_tasks_record_is_gone_never_succeeds(lab):
    lab.submit("s", "gpu-1", array="0-1")
    lab.exit("s-0", 1)
    lab.exit("s-1", 1)
    lab.do("delete", "s-0")
    lab.do("rerun", "s", failed=True)
    lab.exit("s-1", 0)
    assert milestones_of(lab.location, lab.name("s")).failed


@pytest.mark.parametrize("options", [{"after": "a"}, {"after_each": "a"}])
def test_it_waits_for_its_dependencies_again(lab, options):
    lab.submit("a", "gpu-1", array="0-0")
    lab.submit("b", "gpu-1", array="0-0", **options)
    lab.exit("a-0", 1)
    lab.do("rerun", "b", failed=True)
    assert lab["b-0"].is_doomed
    lab.do("rerun", "a-0")
    lab.do("rerun", "b", failed=True)
    assert lab["b-0"].blocked
    lab.exit("a-0", 0)
    assert lab["b-0"].placement


def test_a_dependency_that_is_gone_is_dropped_only_if_it_was_met(lab):
    lab.submit("a", "gpu-1")
    lab.submit("ran", "gpu-1", after_any="a")
    lab.submit("doomed", "gpu-1", after="a")
    lab.exit("a", 1)
    lab.exit("ran", 1)
    lab.do("delete", "a")
    lab.do("rerun", "ran")
    assert lab["ran"].placement
    assert "was not found" in refusal(lab.do("rerun", "doomed"))[1]


def test_a_time_to_give_up_counts_from_the_rerun(lab):
    lab.submit("a", valid_until=60, paused=True)
    lab.at(100)
    assert lab["a"].reason == "EXPIRED"
    lab.do("rerun", "a")
    assert lab["a"].placement


def test_what_cannot_run_again_is_refused_and_keeps_its_record(lab):
    lab.submit("live", "gpu-1")
    lab.submit("s", "gpu-1", array="0-1")
    lab.submit("adas", "gpu-1", owner="ada")
    lab.ask("chips", "gpu-1", paused=True)
    lab.do("release", "chips")
    lab.exit("s-0", 0)
    lab.exit("adas", 1)
    before = dict(lab.location.resources)
    assert "has not ended" in refusal(lab.do("rerun", "live"))[1]
    assert "only for its tasks that failed" in refusal(lab.do("rerun", "s"))[1]
    assert "no task" in refusal(lab.do("rerun", "s", failed=True))[1]
    assert "no job" in refusal(lab.do("rerun", "chips"))[1]
    assert "only its owner" in refusal(lab.send({**verb("rerun", "adas"), "owner": "bo", "asAdmin": True}))[1]
    assert lab.location.resources == before


def test_a_counterpart_that_is_gone_is_dropped_only_if_it_was_met(lab):
    lab.submit("a", "gpu-1", array="0-2")
    lab.submit("b", "gpu-1", array="0-1", after_each="a")
    lab.exit("a-0", 0)
    lab.exit("a-1", 1)
    lab.exit("b-0", 1)
    lab.do("delete", "a-0")
    lab.do("rerun", "b-0")
    assert lab["b-0"].placement
    lab.exit("b-0", 1)
    lab.do("delete", "a-1")
    assert "delete that task" in refusal(lab.do("rerun", "b", failed=True))[1]
