"""Changing a request, and hosts that are set aside for a time."""

import pytest

from sliceq.explain.forecast import ForwardRun
from sliceq.model.times import to_rfc3339
from tests.support.builders import location, pool
from tests.support.lab import Lab, refusal

WAITING = "WAITING_FOR_RESOURCES"
PERIOD = {"hosts": "h1", "from": to_rfc3339(1000_000), "until": to_rfc3339(2000_000)}


def test_a_new_priority_changes_its_place():
    lab = Lab(hosts=1)
    for id_ in "abc":
        lab.ask(id_, tier="spot")
    lab.do("update", "c", priority=1)
    lab.do("release", "a")
    assert lab.states("b", "c") == [WAITING, "ACTIVE"]


def test_a_paused_request_gives_up_its_hold_and_keeps_its_place():
    lab = Lab(hosts=2)
    lab.ask("a")
    lab.ask("large", "gpu-16")
    lab.do("update", "large", paused=True)
    lab.ask("b", paused=True)
    assert [(view.reason, view.cause, view.hold) for view in map(lab.why, ("large", "b"))] == [
        ("NOT_YET_VALID", "PAUSED", None)
    ] * 2
    lab.do("release", "a")
    lab.do("update", "large", paused=False)
    lab.do("update", "b", paused=False)
    assert lab.states("large", "b") == ["ACTIVE", WAITING]


def test_a_limit_can_be_extended_or_cut_while_it_runs():
    lab = Lab()
    for id_ in "ab":
        lab.ask(id_, max_run=100)
    lab.at(50)
    lab.do("update", "a", extendBy="60s")
    lab.do("update", "b", maxRunDuration="10s")
    lab.at(500)
    assert [lab.story(id_)[-1] for id_ in "ab"] == [
        (160, "SUSPENDED", "RUN_TIME_OVER"),
        (50, "SUSPENDED", "RUN_TIME_OVER"),
    ]


@pytest.mark.parametrize(
    ("settings", "pool_settings", "words"),
    [
        ({}, {"maxRunSeconds": 1000}, "the maximum of pool gpu"),
        ({"reservations": {"launch": {"project": "other", **PERIOD}}}, {}, "reservation launch"),
        ({"maintenance": {"firmware": PERIOD}}, {}, "maintenance firmware"),
    ],
)
def test_a_longer_limit_is_refused_with_the_longest_that_would_do_unless_it_is_forced(settings, pool_settings, words):
    lab = Lab(location({"gpu": pool(1, **pool_settings)}, **settings))
    lab.ask("a", max_run=100)
    code, message = refusal(lab.do("update", "a", maxRunDuration="1001s"))
    assert (code, words in message, message.endswith("the longest that would do is 1000s")) == (9, True, True)
    lab.do("update", "a", maxRunDuration="1000s")
    assert lab["a"].ends_at == 1000_000
    lab.do("update", "a", maxRunDuration="5000s", force=True)
    assert lab["a"].ends_at == 5000_000


def test_a_longer_limit_may_not_delay_a_hold():
    lab = Lab(hosts=2)
    lab.ask("a", max_run=100)
    lab.ask("b", max_run=500)
    lab.ask("whole", "gpu-16")
    assert refusal(lab.do("update", "a", extendBy="401s"))[1].endswith("is 500s")
    assert refusal(lab.do("update", "b", extendBy="1s"))[1].endswith("is 500s")
    lab.do("update", "a", extendBy="400s")
    assert lab["a"].ends_at == 500_000


def test_an_arrays_tasks_are_updated_together():
    lab = Lab(hosts=1)
    lab.ask("s", array="0-2", max_run=10)
    lab.do("release", "s-0")
    lab.do("update", "s", priority=3, extendBy="5s")
    assert [(lab[f"s-{n}"].spec.priority, lab[f"s-{n}"].spec.max_run) for n in range(3)] == [
        (0, 10_000),
        (3, 15_000),
        (3, 15_000),
    ]
    assert "has ended" in refusal(lab.do("update", "s-0", priority=1))[1]


@pytest.fixture
def lab():
    return Lab(location({"gpu": pool(1)}, maintenance={"firmware": PERIOD}))


def test_nothing_starts_that_would_run_into_a_window_and_its_hosts_serve_again_by_themselves(lab):
    lab.ask("long", max_run=1001)
    lab.ask("short", max_run=1000, lasting=10)
    lab.at(10)
    view = lab.why("long")
    assert (view.cause, view.groups[0].detail) == ("MAINTENANCE", "maintenance firmware")
    assert "it would run into maintenance firmware" in view.message
    assert ForwardRun(lab.location, 10_000).run() == {lab.name("long"): 2000_000}
    lab.at(3000)
    assert (lab.started("short"), lab.started("long")) == (0, 2000)


def test_spot_work_gets_its_notice_so_as_to_be_gone_by_the_window(lab):
    lab.ask("spot", tier="spot", requeue=True)
    lab.at(3000)
    assert lab.story("spot")[2:5] == [
        (970, "SUSPENDING", "PREEMPTED"),
        (1000, WAITING, "PREEMPTED"),
        (2000, "PROVISIONING", None),
    ]
    assert lab["spot"].history[4].cause == "MAINTENANCE"


def test_work_that_ran_before_the_window_was_announced_is_ended_at_its_start():
    lab = Lab(hosts=1)
    lab.ask("old")
    lab.apply(location({"gpu": pool(1)}, maintenance={"firmware": PERIOD}))
    assert "maintenance firmware ends it in 16m" in lab.why("old").message
    lab.at(1000)
    assert (lab.story("old")[-1], lab["old"].cause) == ((1000, "SUSPENDED", "HOST_LOST"), "MAINTENANCE")


def test_a_window_applies_to_reserved_work_too():
    reservations = {"r": {"project": "vision", "hosts": "h1"}}
    lab = Lab(location({"gpu": pool(1)}, maintenance={"firmware": PERIOD}, reservations=reservations))
    lab.ask("reserved", tier="reserved")
    lab.at(3000)
    assert lab.started("reserved") == 2000
