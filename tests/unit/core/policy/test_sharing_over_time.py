"""The ways in which a request or a share could be kept waiting, each in its smallest form."""

import pytest

from sliceq.model.lifecycle import State
from tests.support.builders import location, pool
from tests.support.lab import Lab

HOUR, DAY = 3600, 86400
NINE_TO_ONE = {"a": {"weight": 9}, "b": {}}


def lab_with(hosts, projects=None, **settings):
    return Lab(location({"gpu": pool(hosts, **settings)}, projects=projects, recordRetentionSeconds=10**8))


def first_start(lab, id_):
    return next((step.time / 1000 for step in lab[id_].history if step.state is State.ACTIVE), None)


def holds(lab):
    return {name.rpartition("/")[2]: each.hold for name, each in lab.location.resources.items() if each.hold}


def test_a_share_that_is_passed_gets_holds_up_to_its_part():
    lab = lab_with(4, {"a": {}, "b": {}})
    for number in range(40):
        lab.ask(f"b{number}", "gpu-1", project="b", lasting=HOUR * (1 + number % 8))
    lab.ask("wide", project="a", array="1-9")
    lab.at(HOUR)
    assert holds(lab).keys() >= {"wide-1", "wide-2"}
    assert "wide-3" not in holds(lab)


def test_a_shares_large_request_gets_a_hold_although_its_small_ones_always_fit():
    lab = lab_with(4, {"a": {}, "b": {}})
    lab.ask("notebook", "gpu-1", project="b")
    lab.ask("pinned", project="b", hosts=lab.hosts("notebook")[0])
    for number in range(24):
        lab.ask(f"s{number}", "gpu-1", project="a", lasting=HOUR * (5 + number % 8))
    lab.ask("large", project="a")
    lab.ask("stream", "gpu-1", project="a", array="1-300", lasting=7 * HOUR + 600)
    lab.at(2 * DAY)
    assert lab["large"].state == "ACTIVE"


def test_chip_time_that_kept_nobody_waiting_is_not_held_against_a_share():
    lab = lab_with(1)
    lab.ask("month", project="a", lasting=30 * DAY)
    lab.at(30 * DAY - 10)
    lab.ask("stream", project="b", array="1-50", lasting=4 * HOUR)
    lab.ask("debug", project="a", lasting=600)
    lab.at(31 * DAY)
    assert first_start(lab, "debug") <= 30 * DAY + 4 * HOUR


def test_waiting_for_ones_own_chips_is_not_held_against_a_share():
    lab = lab_with(1)
    lab.ask("sweep", project="a", array="1-3", lasting=DAY)
    lab.at(2 * DAY + HOUR)
    assert [each.chip_millis for each in lab.location.usage.values()] == [0]


@pytest.mark.parametrize(("lend", "start"), [(HOUR, 5 * HOUR), (6 * HOUR, 0), (0, None)])
def test_a_hold_of_unknown_start_serves_work_as_long_as_its_owner_has_waited(lend, start):
    lab = lab_with(2, lendSeconds=lend)
    lab.ask("notebook", "gpu-1", project="a")
    lab.ask("wide", "gpu-16", project="b")
    lab.ask("short", project="c", max_run=5 * HOUR)
    lab.at(DAY)
    assert first_start(lab, "short") == start


def test_a_share_that_is_far_ahead_fills_the_gaps_in_anothers_hold_only_with_short_work():
    lab = lab_with(2, {"a": {}, "b": {}})
    lab.ask("week", project="b", max_run=7 * DAY)
    lab.ask("day", project="b", max_run=DAY)
    lab.ask("wide", "gpu-16", project="a")
    lab.at(DAY)
    lab.ask("long", project="b", max_run=2 * DAY)
    assert "its share has had much more than its part" in lab.why("long").message
    lab.ask("short", "gpu-4", project="b", max_run=2 * HOUR)
    lab.ask("theirs", "gpu-4", project="a", max_run=2 * DAY)
    assert lab.states("long", "short", "theirs") == ["WAITING_FOR_RESOURCES", "ACTIVE", "ACTIVE"]


@pytest.mark.parametrize(
    ("terms", "tier"),
    [({}, "on-demand"), ({}, "spot"), ({"quota": {"gpu": 8}}, "on-demand"), ({"spotQuota": {"gpu": 8}}, "spot")],
)
def test_a_low_priority_goes_first_once_it_has_been_passed_three_times(terms, tier):
    lab = lab_with(2 if terms else 1, {"vision": terms})
    lab.ask("first", tier=tier, lasting=HOUR)
    lab.ask("low", "gpu-1", tier=tier, lasting=600)
    lab.ask("stream", tier=tier, priority=1, array="1-20", lasting=HOUR)
    lab.at(DAY)
    assert first_start(lab, "low") <= 5 * HOUR


def test_age_lets_no_share_pass_another():
    lab = lab_with(1, NINE_TO_ONE)
    lab.ask("old", project="b", array="1-9", lasting=DAY)
    lab.ask("new", project="a", array="1-20", lasting=DAY)
    lab.at(10 * DAY - 1)
    assert sum(first_start(lab, f"old-{number}") is not None for number in range(1, 10)) <= 2


def test_a_stream_of_small_spot_does_not_keep_the_spot_quota_from_a_wide_borrower():
    lab = lab_with(4, {"vision": {"quota": {"gpu": 8}, "spotQuota": {"gpu": 16}}})
    lab.ask("first", "gpu-1", tier="spot", lasting=2 * HOUR)
    lab.ask("wide", "gpu-16", borrow=True)
    for number in range(20):
        lab.at(number * HOUR)
        lab.ask(f"s{number}", "gpu-1", tier="spot", lasting=2 * HOUR)
    assert first_start(lab, "wide") <= 3 * HOUR


@pytest.mark.parametrize("resumable", [True, False])
def test_turns_between_shares_go_by_weight_however_many_requests_each_has(resumable):
    lab = lab_with(1, NINE_TO_ONE, turnSeconds=HOUR)
    lab.ask("heavy", project="a", resumable=True, lasting=48 * HOUR)
    lab.ask("light", project="b", array="1-30", resumable=resumable, lasting=(48 if resumable else 4) * HOUR)
    lab.at(64 * HOUR)
    assert lab["heavy"].state == "SUSPENDED"
    assert first_start(lab, "light-1") is not None


def test_why_says_whose_weight_keeps_a_turn_from_it():
    lab = lab_with(1, NINE_TO_ONE, turnSeconds=HOUR)
    lab.ask("heavy", project="a", resumable=True)
    lab.ask("light", project="b")
    lab.at(2 * HOUR)
    assert "the turn of heavy is over, but project a has not had enough more" in lab.why("light").message


def test_a_request_over_its_quota_takes_the_turn_of_its_own_projects_work_alone():
    lab = lab_with(3, {"a": {"quota": {"gpu": 8}}, "b": {}}, turnSeconds=HOUR)
    for project in "ab":
        lab.ask(project, project=project, resumable=True)
    lab.at(2 * HOUR)
    lab.ask("debug", "gpu-1", project="a", lasting=600)
    assert lab.states("a", "b") == ["SUSPENDING", "ACTIVE"]
    lab.at(3 * HOUR)
    assert (first_start(lab, "debug"), lab["a"].state) == (2 * HOUR + 30, "ACTIVE")


def test_a_resumable_requests_limit_counts_all_of_its_attempts():
    lab = lab_with(1, turnSeconds=HOUR)
    lab.ask("long", resumable=True, max_run=5 * HOUR)
    lab.ask("short", lasting=600)
    lab.at(DAY)
    assert (lab["long"].attempt, lab["long"].reason) == (2, "RUN_TIME_OVER")
    assert lab["long"].since == (5 * HOUR + 30 + 600) * 1000


def test_extending_a_resumable_request_adds_to_what_is_left_of_its_limit():
    lab = lab_with(1, turnSeconds=HOUR)
    lab.ask("long", resumable=True, max_run=5 * HOUR)
    lab.ask("short", lasting=600)
    lab.at(2 * HOUR)
    ends_at = lab["long"].ends_at
    lab.do("update", "long", extendBy="3600s")
    assert lab["long"].ends_at == ends_at + HOUR * 1000
    lab.do("update", "long", maxRunDuration=f"{5 * HOUR}s")
    assert lab["long"].ends_at == ends_at
