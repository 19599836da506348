from datetime import UTC, datetime
from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sliceq.core.placement.gang import GangSearch
from tests.support.builders import location, pool
from tests.support.examples import scaled
from tests.support.lab import Lab

WAITING = "WAITING_FOR_RESOURCES"


def preempted(lab):
    moves = (e for e in lab.events if e["data"].get("to") == "SUSPENDING" and e["data"]["reason"] == "PREEMPTED")
    return sorted(event["subject"].rpartition("/")[2] for event in moves)


def test_a_victim_gets_notice_and_keeps_its_chips_until_the_deadline():
    lab = Lab(hosts=1)
    lab.ask("spot", tier="spot")
    lab.at(100)
    (notice,) = (event["data"] for event in lab.ask("a") if event["data"].get("to") == "SUSPENDING")
    assert (notice["initiator"], notice["deadline"]) == ("SERVICE", "1970-01-01T00:02:10.000Z")
    lab.at(200)
    assert (lab.story("spot")[-1], lab.started("a")) == ((130, "SUSPENDED", "PREEMPTED"), 130)


def test_a_release_during_notice_hands_over_early_and_for_good():
    lab = Lab(hosts=1)
    lab.ask("spot", tier="spot", requeue=True)
    lab.ask("a")
    lab.at(5)
    lab.do("release", "spot")
    assert (lab["spot"].state, lab.started("a")) == ("SUSPENDED", 5)


def test_a_requeued_victim_is_not_given_the_promised_chips_and_all_settles():
    lab = Lab(hosts=2)
    lab.ask("early", tier="spot", requeue=True)
    lab.ask("late", tier="spot", requeue=True)
    lab.ask("large", "gpu-16")
    lab.set_host("h1", "UP")
    lab.do("release", "early")
    lab.ask("newcomer", "gpu-1", project="idle")
    lab.ask("more-spot", "gpu-1", tier="spot")
    lab.simulator.advance()
    assert lab.states("large", "late", "newcomer", "more-spot") == ["ACTIVE", WAITING, WAITING, WAITING]
    assert lab["late"].attempt == 1


def test_where_one_victim_would_do_only_the_one_with_least_to_lose_is_taken():
    lab = Lab()
    for number in range(4):
        lab.at(number * 10)
        lab.ask(f"spot{number}", tier="spot")
    lab.at(100)
    lab.ask("a")
    assert preempted(lab) == ["spot3"]


def test_one_victim_with_two_hosts_is_preferred_to_two_that_lose_more():
    lab = Lab()
    lab.ask("old", tier="spot")
    lab.at(60)
    lab.ask("wide", "gpu-16", tier="spot")
    lab.at(99)
    lab.ask("young", tier="spot")
    lab.at(100)
    lab.ask("a", "gpu-16")
    assert preempted(lab) == ["wide"]


def test_nobody_is_preempted_unless_the_whole_request_would_fit():
    lab = Lab(hosts=2)
    lab.ask("firm")
    lab.ask("spot", tier="spot")
    lab.ask("large", "gpu-16")
    assert preempted(lab) == []


def test_neither_priority_nor_spot_preempts():
    lab = Lab(hosts=2)
    lab.ask("low", priority=-5)
    lab.ask("spot", tier="spot")
    lab.ask("urgent-spot", tier="spot", priority=100)
    lab.ask("urgent", "gpu-16", priority=100)
    assert preempted(lab) == []


def test_a_request_over_quota_preempts_nobody():
    lab = Lab(location({"gpu": pool(2)}, projects={"vision": {"quota": {"gpu": 8}}}))
    lab.ask("a")
    lab.ask("spot", tier="spot")
    lab.ask("b")
    assert preempted(lab) == []


def test_chips_that_are_on_their_way_back_are_used_before_anyone_else_is_preempted():
    lab = Lab(hosts=2)
    lab.ask("first", tier="spot")
    lab.ask("second", tier="spot")
    lab.ask("a", "gpu-4")
    lab.ask("b", "gpu-4")
    lab.at(30)
    assert (len(preempted(lab)), lab.states("a", "b")) == (1, ["ACTIVE", "ACTIVE"])


def test_a_preemptor_takes_chips_that_come_free_sooner():
    lab = Lab(hosts=2)
    lab.ask("firm", lasting=5)
    lab.ask("spot", tier="spot", requeue=True)
    lab.ask("a")
    lab.at(30)
    assert (lab.started("a"), lab["spot"].state, lab["spot"].attempt) == (5, "ACTIVE", 2)


def test_a_promise_on_a_host_that_goes_down_is_made_again_elsewhere():
    lab = Lab(hosts=2)
    lab.ask("one", tier="spot")
    lab.ask("other", tier="spot")
    lab.ask("a")
    lab.at(10)
    lab.set_host(lab["a"].claim.placement[0].host, "DOWN")
    lab.at(100)
    assert (preempted(lab), lab.started("a")) == (["one", "other"], 40)


def test_spot_whose_tags_are_in_the_way_is_preempted():
    lab = Lab(hosts=1, noticeSeconds=0)
    lab.ask("noisy", "gpu-1", tier="spot", tags=["noisy"])
    lab.ask("quiet", "gpu-1", tier="spot")
    lab.ask("a", "gpu-1", placement="notin,node,all/noisy")
    assert (preempted(lab), lab.path("a")[-3:]) == (["noisy"], ["ACCEPTED", "PROVISIONING", "ACTIVE"])


@settings(max_examples=scaled(100))
@given(st.lists(st.tuples(st.integers(1, 8), st.integers(1, 50)), min_size=2, max_size=9), st.integers(1, 8))
def test_for_one_host_no_other_choice_of_victims_loses_less(spots, size):
    lab, time = Lab(hosts=3), 0
    for number, (chips, pause) in enumerate(spots):
        lab.ask(f"s{number}", f"gpu-{chips}", tier="spot")
        lab.at(time := time + pause)
    running = [each for each in lab.location.resources.values() if each.placement]

    def loss(victims):
        return sum(victim.spec.chips * (time - victim.since // 1000) for victim in victims)

    def makes_room(victims):
        staying = [each for each in running if each not in victims]
        return any(
            sum(s.spec.chips for s in staying if s.placement[0].host == h) + size <= 8 for h in ("h1", "h2", "h3")
        )

    choices = (victims for count in range(len(running) + 1) for victims in combinations(running, count))
    least = min(map(loss, filter(makes_room, choices)))
    lab.ask("a", f"gpu-{size}")
    assert loss([each for each in running if each.name.rpartition("/")[2] in preempted(lab)]) == least


@pytest.mark.parametrize("notice", [0, 30])
def test_work_whose_tags_would_break_a_claim_is_kept_away_until_the_preemptor_starts(notice):
    lab, noisy = Lab(hosts=1, noticeSeconds=notice), {"tier": "spot", "tags": ["x"], "requeue": True}
    lab.ask("first", "gpu-1", **noisy)
    lab.ask("a", "gpu-1", placement="notin,node,all/x", valid_after=10)
    lab.ask("second", "gpu-1", valid_after=10, **noisy)
    lab.at(3600)
    assert (lab.started("a"), preempted(lab)) == (10 + notice, ["first"])


def test_two_preemptors_do_not_take_away_each_others_neighbours():
    lab = Lab(hosts=1)
    for id_ in ("one", "other"):
        lab.ask(id_, "gpu-4", tier="spot", tags=["x"], requeue=True)
    for id_ in "ab":
        lab.ask(id_, "gpu-4", placement="in,node,all/x")
    lab.at(3600)
    assert (lab.states("a", "b"), len(preempted(lab))) == (["ACTIVE", WAITING], 1)


def test_a_promise_outlasts_a_new_fleet_unless_a_reservation_now_stands_in_its_way():
    lab = Lab(hosts=1)
    lab.ask("spot", tier="spot")
    lab.ask("a")
    lab.ask("urgent", priority=9)
    lab.apply(location({"gpu": pool(1, noticeSeconds=5)}))
    assert (lab["a"].claim is not None, lab["urgent"].claim) == (True, None)
    dates = {"from": "1970-01-01T00:10:00Z", "until": "1970-01-01T01:00:00Z"}
    lab.apply(location({"gpu": pool(1)}, reservations={"r": {"project": "speech", "hosts": "h1", **dates}}))
    lab.at(100)
    assert lab.states("a", "urgent") == [WAITING, WAITING]


def test_a_gap_that_is_long_enough_after_the_notice_is_had_by_preempting():
    lab = Lab(hosts=2)
    lab.ask("holder", max_run=100)
    lab.ask("large", "gpu-16")
    lab.ask("spot", tier="spot")
    lab.ask("too-long", max_run=90)
    lab.ask("short", max_run=10)
    lab.at(200)
    assert (lab.started("short"), lab.started("large")) == (30, 100)


@pytest.mark.parametrize("limit", [{"max_run": 100}, {"terminate_at": datetime.fromtimestamp(100, UTC)}])
@pytest.mark.parametrize("preempted_at", [70, 90])
def test_a_victim_whose_limit_ends_within_its_notice_has_had_its_time(limit, preempted_at):
    lab = Lab(hosts=1)
    lab.ask("low", tier="spot", requeue=True, **limit)
    lab.at(preempted_at)
    lab.ask("high", max_run=10)
    lab.at(1000)
    assert lab.story("low")[2:] == [(preempted_at, "SUSPENDING", "PREEMPTED"), (100, "SUSPENDED", "RUN_TIME_OVER")]
    assert lab.started("high") == 100


def test_a_victim_whose_limit_outlasts_its_notice_runs_again():
    lab = Lab(hosts=1)
    lab.ask("low", tier="spot", requeue=True, max_run=100)
    lab.at(69)
    lab.ask("high", max_run=10)
    lab.at(1000)
    assert (lab["low"].attempt, lab.started("low")) == (2, 109)


@pytest.mark.parametrize("constraint", ["notin,node,t", "notin,node,all/t"])
def test_spreading_over_spot_work_takes_one_victim_on_each_host_and_few_searches(monkeypatch, constraint):
    lab, searches = Lab(hosts=32), []
    for number in range(32 * 8):
        lab.ask(f"s{number}", "gpu-1", tier="spot")
    run = GangSearch.run
    monkeypatch.setattr(GangSearch, "run", lambda *arguments: searches.append(1) or run(*arguments))
    lab.ask("spread", "gpu-1", nodes=24, tags=["t"], placement=constraint)
    assert 0 < len(searches) < 80
    lab.at(30)
    assert (len(set(lab.hosts("spread"))), len(preempted(lab))) == (24, 24)
