"""A job's attempts, from its agents' reports to its outcome."""

import pytest

from sliceq.model.agents import WorkReport
from sliceq.model.jobs import Outcome, OutcomeStatus
from sliceq.model.settings import Settings
from sliceq.model.times import to_rfc3339
from tests.support.agent_lab import AGENT_DRIVER, NOTICE, AgentLab, exited, job
from tests.support.builders import create, location, pool
from tests.support.lab import Lab, refusal

EACH_HOST = {"eachHost": True}


@pytest.fixture
def lab():
    return AgentLab(hosts=2)


def test_a_job_is_active_once_it_has_started_on_all_of_its_hosts(lab):
    lab.submit("a", "gpu-16", start=False)
    lab.work("a", "h1")
    assert lab["a"].state == "PROVISIONING"
    lab.work("a", "h2")
    assert lab["a"].state == "ACTIVE"


@pytest.mark.parametrize(("code", "status"), [(0, "SUCCEEDED"), (3, "FAILED")])
def test_its_end_is_a_release_with_its_outcome_in_the_record_and_the_event(lab, code, status):
    lab.submit("a")
    lab.exit("a", code)
    assert lab.ending("a") == ("SUSPENDED", "RELEASED", "JOB_ENDED", status)
    assert lab.events[-1]["data"]["outcome"] == {"status": status, "exitCode": code, "host": "h1"}


def test_a_command_that_cannot_start_fails_and_blames_no_host(lab):
    lab.submit("a", start=False)
    lab.work("a", gone=True, outcome=Outcome(OutcomeStatus.FAILED, message="no such folder"))
    assert (lab["a"].outcome.message, lab["a"].failed_hosts, lab.host("h1")) == ("no such folder", (), "UP")


def test_a_late_or_repeated_report_changes_nothing(lab):
    lab.submit("a")
    first = lab["a"].progress.order
    assert lab.work("a") == []
    lab.do("requeue", "a")
    lab.stop("a")
    assert lab.tell(work=(WorkReport(lab.name("a"), first, "h1", gone=True, outcome=exited(1)),)) == []
    assert lab.work("a", "h2", gone=True) == [], "nor does one from a host that it is not on"


def test_the_first_failure_ends_the_others_and_chips_wait_for_all(lab):
    lab.submit("a", "gpu-16", job_fields=EACH_HOST)
    lab.submit("next")
    lab.exit("a", 7, "h2")
    assert (lab["a"].state, lab["a"].deadline) == ("SUSPENDING", NOTICE * 1000)
    lab.at(10 * NOTICE)
    assert lab.states("a", "next") == ["SUSPENDING", "WAITING_FOR_RESOURCES"]
    lab.stop("a", "h1")
    assert (lab["a"].outcome, lab["next"].state) == (exited(7, "h2"), "PROVISIONING")


def test_a_success_on_one_host_does_not_end_the_others(lab):
    lab.submit("a", "gpu-16", job_fields=EACH_HOST)
    lab.exit("a", 0, "h1")
    assert lab["a"].state == "ACTIVE"
    lab.exit("a", 0, "h2")
    assert lab["a"].outcome == exited(0, "h2")


def test_the_other_hosts_are_stopped_at_once_when_a_job_on_the_first_ends(lab):
    lab.submit("a", "gpu-16")
    lab.exit("a", 0, "h1")
    assert lab["a"].order.action == "stop"
    lab.work("a", "h2", gone=True)
    assert lab["a"].outcome == exited(0, "h1")


def test_a_failed_job_is_tried_again_after_a_growing_pause_as_often_as_it_asked(lab):
    lab.submit("a", job_fields={"retries": 2})
    for failed_at, again_at in [(0, 2), (2, 6)]:
        lab.exit("a", 1)
        assert lab.story("a")[-1] == (failed_at, "WAITING_FOR_RESOURCES", "PREEMPTED")
        assert (lab["a"].cause, lab.events[-1]["data"]["outcome"]["exitCode"]) == ("RETRY", 1)
        lab.at(again_at)
        assert lab.started("a") == again_at
    lab.exit("a", 1)
    assert (lab.ending("a"), lab["a"].attempt) == (("SUSPENDED", "RELEASED", "JOB_ENDED", "FAILED"), 3)
    assert [each.attempt for each in lab["a"].ran_on] == [1, 2, 3]


def test_a_release_stops_a_retry_that_is_on_its_way(lab):
    lab.submit("a", "gpu-16", job_fields={"retries": 2, **EACH_HOST})
    lab.exit("a", 1, "h1")
    lab.do("release", "a")
    lab.stop("a")
    assert lab.ending("a") == ("SUSPENDED", "RELEASED", "JOB_ENDED", "FAILED")


def test_requeue_sends_a_running_job_back_under_its_uid_and_uses_no_retry(lab):
    lab.submit("a")
    uid = lab["a"].uid
    lab.do("requeue", "a")
    lab.stop("a")
    assert (lab["a"].uid, lab["a"].attempt, lab["a"].retried) == (uid, 2, 0)
    assert lab["a"].history[-2].cause == "REQUEUED"
    lab.exit("a")
    assert refusal(lab.do("requeue", "a"))[0] == 9


@pytest.mark.parametrize(
    ("options", "act", "ending"),
    [
        ({}, lambda lab: lab.do("release", "a"), ("RELEASED", None, "CANCELLED")),
        ({"max_run": 5}, lambda lab: lab.at(5), ("RUN_TIME_OVER", None, "TIMED_OUT")),
        ({"tier": "spot"}, lambda lab: lab.ask("b", "gpu-16"), ("PREEMPTED", None, "PREEMPTED")),
        ({}, lambda lab: lab.work("a", idle=True), ("RUN_TIME_OVER", "IDLE", "TIMED_OUT")),
    ],
)
def test_a_job_that_sliceq_ends_gets_the_notice_and_an_outcome_that_says_why(lab, options, act, ending):
    lab.submit("a", **options)
    act(lab)
    assert (lab["a"].deadline, lab["a"].order) == (lab.simulator.now + NOTICE * 1000, None)
    lab.stop("a")
    assert (lab.ending("a"), lab["a"].outcome.signal) == (("SUSPENDED", *ending), 15)


def test_work_is_idle_only_when_all_of_its_hosts_are(lab):
    lab.submit("a", "gpu-16")
    for host, idle in [("h1", True), ("h1", False), ("h2", True)]:
        lab.work("a", host, idle=idle)
    assert lab["a"].state == "ACTIVE"


def test_a_job_that_was_done_before_it_heard_of_its_preemption_does_not_run_again(lab):
    lab.submit("a", tier="spot", requeue=True)
    lab.ask("b", "gpu-16")
    lab.exit("a")
    assert lab.ending("a") == ("SUSPENDED", "RELEASED", "JOB_ENDED", "SUCCEEDED")


def test_a_rank_that_fails_because_its_peer_was_preempted_does_not_stop_the_requeue(lab):
    lab.submit("a", "gpu-16", tier="spot", requeue=True, job_fields=EACH_HOST)
    lab.ask("b")
    lab.exit("a", 1, "h2")
    lab.stop("a", "h1")
    assert lab.ending("a") == ("WAITING_FOR_RESOURCES", "PREEMPTED", None, None)


def test_a_rank_that_fails_because_its_peers_host_died_does_not_stop_the_requeue(lab):
    lab.submit("a", "gpu-16", requeue=True, job_fields=EACH_HOST)
    lab.exit("a", 1, "h1")
    lab.heartbeats(60, "h1")
    assert lab.ending("a") == ("WAITING_FOR_RESOURCES", "HOST_LOST", None, None)


def test_a_job_that_its_agent_lost_is_lost_and_its_host_stays_up(lab):
    lab.submit("a")
    lab.work("a", gone=True, outcome=Outcome(OutcomeStatus.HOST_LOST))
    assert (lab.ending("a"), lab.host("h1")) == (("SUSPENDED", "HOST_LOST", "JOB_VANISHED", "HOST_LOST"), "UP")


def test_a_job_that_never_ran_has_an_outcome_too(lab):
    lab.submit("a", "gpu-16")
    lab.submit("released")
    lab.submit("expired", valid_until=5)
    lab.submit("huge", "gpu-64")
    lab.do("release", "released")
    lab.at(5)
    outcomes = [lab[id_].outcome.status for id_ in ("released", "expired", "huge")]
    assert outcomes == ["CANCELLED", "TIMED_OUT", "FAILED"]


def test_a_request_with_no_job_keeps_its_whole_notice(lab):
    lab.ask("a", "gpu-16", tier="spot")
    lab.work("a")
    lab.ask("b")
    lab.work("a", gone=True)
    lab.at(NOTICE)
    assert (lab.started("b"), lab.ending("a")) == (NOTICE, ("SUSPENDED", "PREEMPTED", None, None))


def test_a_reset_is_new_work_of_which_the_old_says_nothing(lab):
    lab.submit("a")
    old = lab["a"].progress.order
    lab.do("reset", "a")
    assert lab.tell(work=(WorkReport(lab.name("a"), old, "h1", gone=True),)) == []
    lab.work("a")
    assert (lab["a"].state, lab["a"].is_resetting) == ("ACTIVE", False)


def test_a_jobs_record_is_kept_for_its_own_retention():
    pools = {"gpu": pool(driver=AGENT_DRIVER)}
    lab = AgentLab(location(pools, recordRetentionSeconds=10, jobRetentionSeconds=100))
    lab.submit("job")
    lab.exit("job")
    lab.ask("plain", "gpu-64")
    lab.at(99)
    assert ("job" in lab, "plain" in lab) == (True, False)
    lab.at(100)
    assert "job" not in lab


def test_a_job_is_refused_with_the_cure_where_no_agent_would_run_it():
    code, message = refusal(Lab().ask("a", body=job()))
    assert code == 9
    assert "pool gpu runs no jobs; use `sliceq run`" in message


def test_a_fleet_that_takes_the_agent_from_running_work_is_refused(lab):
    lab.submit("a")
    assert "would lose their agents: h1" in refusal(lab.apply(location({"gpu": pool(2)})))[1]


def test_a_seal_is_refused_before_its_request_id_is_forgotten():
    lab = AgentLab(settings=Settings(request_id_retention=100_000))
    document = create("a", request_id="r", body=job())
    document["create"]["seal"] = {"time": to_rfc3339(0), "vouched": True, "mac": "m"}
    lab.send(document)
    lab.exit("a")
    lab.do("delete", "a")
    for second in (50, 99, 101, 300):
        lab.at(second)
        lab.send(document)
        assert "a" not in lab
