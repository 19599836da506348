"""Chips wait for their work to stop."""

import pytest

from sliceq.core.state.timing import free_again, known_end
from tests.support.lab import Lab

WAITING = "WAITING_FOR_RESOURCES"
ENDINGS = {
    "RELEASED": lambda lab: lab.do("release", "a"),
    "DELETED": lambda lab: lab.do("delete", "a", force=True),
    "HOST_LOST": lambda lab: (lab.set_host("h1", "DOWN"), lab.set_host("h1", "UP")),
    "RUN_TIME_OVER": lambda lab: lab.at(100),
    "HEARTBEAT_LOST": lambda lab: lab.at(100),
}


def ended_by(reason):
    lab = Lab(hosts=1)
    limits = {"RUN_TIME_OVER": {"max_run": 100}, "HEARTBEAT_LOST": {"heartbeat_timeout": 100}}
    lab.ask("a", stop_timeout=45, **limits.get(reason, {}))
    lab.ask("b")
    ENDINGS[reason](lab)
    assert (lab["a"].reason, *lab.states("a", "b")) == (reason, "SUSPENDING", WAITING)
    return lab


@pytest.mark.parametrize("reason", ENDINGS)
def test_however_it_ends_its_chips_wait_for_the_timeout_whoever_releases_it_again(reason):
    lab = ended_by(reason)
    ended = lab.simulator.now / 1000
    lab.do("release", "a")
    lab.do("delete", "a", force=True)
    lab.at(1000)
    assert (lab.started("b"), "a" in lab) == (ended + 45, False)


@pytest.mark.parametrize("reason", ENDINGS)
def test_word_that_the_work_has_stopped_frees_the_chips_at_once(reason):
    lab = ended_by(reason)
    lab.do("release", "a", stoppedAttempt=1)
    assert lab["b"].state == "ACTIVE"


def test_that_word_leaves_a_requeue_and_later_attempts_alone():
    lab = Lab(hosts=2)
    lab.ask("a", stop_timeout=45, requeue=True)
    lab.set_host("h1", "DOWN")
    for _ in range(2):
        lab.do("release", "a", stoppedAttempt=1)
        assert (lab["a"].state, lab["a"].attempt) == ("ACTIVE", 2)
    lab.do("release", "a", stoppedAttempt=2)
    assert (lab["a"].state, lab["a"].reason) == ("SUSPENDED", "RELEASED")


@pytest.mark.parametrize(("max_run", "free_at"), [(None, 30), (5, 25), (20, 30)])
def test_a_victim_has_its_timeout_past_its_limit_but_no_more_than_the_notice(max_run, free_at):
    lab = Lab(hosts=1, noticeSeconds=30)
    lab.ask("a", tier="spot", stop_timeout=20, max_run=max_run)
    lab.ask("b")
    lab.do("release", "a")
    assert lab["b"].claim.start == free_at * 1000
    lab.at(100)
    assert lab.started("b") == free_at


def test_a_victim_that_stops_before_its_limit_queues_again():
    lab = Lab(hosts=1, noticeSeconds=30)
    lab.ask("a", tier="spot", stop_timeout=20, max_run=5, requeue=True)
    lab.ask("b")
    lab.do("release", "a", stoppedAttempt=1)
    assert lab.states("a", "b") == [WAITING, "ACTIVE"]


@pytest.mark.parametrize(("tier", "free_at"), [("on-demand", 145_000), ("spot", 130_000)])
def test_the_known_end_counts_the_wait(tier, free_at):
    lab = Lab(hosts=1, noticeSeconds=30)
    lab.ask("a", tier=tier, stop_timeout=45, max_run=100)
    pool = lab.location.fleet.pools["gpu"]
    assert known_end(lab["a"], pool) == free_again(lab["a"].spec, pool, 0) == free_at
    lab.at(1000)
    assert lab["a"].since == free_at
