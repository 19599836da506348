"""What the orders say of fences and run limits, from the real core."""

import pytest

from sliceq.hosts.messages import Ending, WorkState
from tests.support.agent_lab import AgentLab
from tests.support.lab import refusal
from tests.unit.status.test_agents import Replica


@pytest.fixture
def lab():
    return AgentLab()


@pytest.fixture
def replica(lab):
    return Replica(lab)


def work_of(lab, replica, id_="a"):
    return [each for host in lab.hosts(id_) for each in replica.orders(host).work if each.name == lab.name(id_)]


def fence_of(lab, replica):
    (fence,) = {each.fence for each in work_of(lab, replica)}
    return fence


@pytest.mark.parametrize("type_", ["gpu-8", "gpu-16"])
def test_each_host_of_the_next_attempt_shuts_out_one_that_was_given_up(lab, replica, type_):
    lab.submit("a", type_, requeue=True)
    first = fence_of(lab, replica)
    assert (first.earlier, first.has_one_host) == ((), type_ == "gpu-8")
    lost, *others = lab.hosts("a")
    lab.set_host(lost, "DOWN")
    for host in others:
        lab.stop("a", host)
    second = fence_of(lab, replica)
    assert (lab["a"].attempt, second.earlier) == (2, (first.secret,))
    assert second.secret != first.secret


def test_an_attempt_that_never_started_does_not_count_as_having_shut_out_the_one_before(lab, replica):
    lab.submit("a", requeue=True)
    secrets = []
    for _ in range(2):
        secrets.append(fence_of(lab, replica).secret)
        lab.set_host(lab.hosts("a")[0], "DOWN")
    lab.do("requeue", "a")
    lab.work("a", gone=True)
    assert (lab["a"].attempt, fence_of(lab, replica).earlier) == (4, tuple(secrets))


def test_an_attempt_after_a_reported_end_does_not_wait(lab, replica):
    lab.submit("a", requeue=True)
    lab.set_host(lab.hosts("a")[0], "DOWN")
    lab.work("a")
    lab.do("requeue", "a")
    lab.stop("a")
    assert (lab["a"].attempt, fence_of(lab, replica).earlier) == (3, ())


def test_nor_does_one_whose_silent_host_has_come_back_and_cleared_up(lab, replica):
    lab.submit("a", requeue=True)
    (silent,) = lab.hosts("a")
    lab.heartbeats(90, *set(lab.location.pools_of_host) - {silent})
    assert len(fence_of(lab, replica).earlier) == 1
    lab.agent(silent)
    assert fence_of(lab, replica).earlier == ()


@pytest.mark.parametrize(("type_", "waits"), [("gpu-8", False), ("gpu-16", True)])
def test_work_from_before_a_reset_is_shut_out_too(lab, replica, type_, waits):
    lab.submit("a", type_, requeue=True)
    before = fence_of(lab, replica).secret
    lab.do("reset", "a")
    assert fence_of(lab, replica).earlier == (before,) * waits
    for host in lab.hosts("a"):
        lab.set_host(host, "DOWN")
    assert before in fence_of(lab, replica).earlier


@pytest.mark.parametrize(
    ("fields", "folders"),
    [
        ({}, (".",)),
        ({"workdir": "/w", "output": "out-%a", "error": "/dev/null"}, ("/w",)),
        ({"workdir": "/w", "output": "/logs/run-%a/out", "error": "err/%h/x"}, ("/w", "/logs", "/w/err")),
    ],
)
def test_a_fence_goes_into_folders_that_all_attempts_have(lab, replica, fields, folders):
    lab.submit("a", job_fields=fields)
    assert fence_of(lab, replica).folders == folders


def test_a_host_that_does_not_run_the_job_also_gets_the_time_that_the_start_took(lab, replica):
    lab.submit("a", "gpu-16", max_run=100, start=False)
    assert [each.run_seconds for each in work_of(lab, replica)] == [100, None]
    lab.at(10)
    lab.work("a")
    lab.at(50)
    assert [each.run_seconds for each in work_of(lab, replica)] == [100, 110]


def test_a_job_has_timed_out_although_a_host_that_only_served_it_is_the_first_to_be_gone(lab, replica):
    lab.submit("a", "gpu-16", max_run=100, requeue=True)
    (first, second), work = lab.hosts("a"), work_of(lab, replica)
    replica.call(second, WorkState(id=work[1].id, gone=True, time_over=True))
    assert replica.news(first, WorkState(id=work[0].id, time_over=True)) == []
    replica.call(first, WorkState(id=work[0].id, gone=True, ending=Ending(status="CANCELLED", signal=15)))
    assert lab.ending("a") == ("SUSPENDED", "RUN_TIME_OVER", None, "TIMED_OUT")


def test_a_job_that_keeps_vanishing_waits_longer_and_then_ends(lab, replica):
    lab.submit("a", requeue=True)
    starts = []
    for second in range(1, 30):
        if lab["a"].progress:
            starts.append(second - 1)
            (work,) = work_of(lab, replica)
            replica.call(lab.hosts("a")[0], WorkState(id=work.id, gone=True, ending=Ending(status="HOST_LOST")))
        lab.at(second)
    assert starts == [0, 1, 3, 7]
    assert lab.ending("a") == ("SUSPENDED", "HOST_LOST", "JOB_VANISHED", "HOST_LOST")
    assert "4 attempts in a row vanished" in lab["a"].error.message


def test_a_job_that_a_restore_forgot_had_begun_cannot_be_resumed_while_it_runs(lab, replica):
    lab.submit("a", paused=True)
    replica.call("h1", unknown_work=(lab["a"].uid,))
    assert "still runs on h1" in str(refusal(lab.do("update", "a", paused=False)))
    replica.call("h1")
    lab.do("update", "a", paused=False)
    assert lab["a"].state == "PROVISIONING"
