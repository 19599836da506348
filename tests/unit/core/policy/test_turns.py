"""Checkpoints, turns, and the least run time."""

import pytest

from tests.support.builders import location, pool
from tests.support.lab import Lab, refusal

HOUR, DAY = 3600, 86400
WAITING = "WAITING_FOR_RESOURCES"


def with_turns(hosts=1, **more):
    return Lab(location({"gpu": pool(hosts, turnSeconds=HOUR, **more)}, recordRetentionSeconds=10**8))


def preemptions(lab, id_):
    return [step for step in lab[id_].history if (step.state, step.reason) == ("SUSPENDING", "PREEMPTED")]


def test_short_work_gets_in_once_resumable_work_has_had_a_turn_and_that_goes_on_from_where_it_was():
    lab = with_turns()
    lab.ask("week", resumable=True, lasting=7 * DAY)
    lab.ask("short", lasting=600)
    lab.at(8 * DAY)
    assert (lab.started("short"), [step.cause for step in preemptions(lab, "week")]) == (HOUR + 30, ["TURN"])
    assert lab["week"].since == (7 * DAY + 30 + 600 + 120) * 1000


def test_resumable_work_is_exempt_from_the_pools_limits_only_where_there_are_turns():
    for lab, ends_at in [
        (with_turns(2, maxRunSeconds=100, defaultRunSeconds=10), None),
        (Lab(defaultRunSeconds=10), 10_000),
    ]:
        lab.ask("resumable", resumable=True)
        lab.ask("plain")
        assert (lab["resumable"].ends_at, lab["plain"].ends_at) == (ends_at, 10_000)


def test_work_that_did_not_ask_and_reserved_work_take_no_turns():
    reservations = {"r": {"project": "vision", "hosts": "h2"}}
    lab = Lab(location({"gpu": pool(2, turnSeconds=HOUR)}, reservations=reservations))
    for tier in ("on-demand", "reserved"):
        lab.ask(tier, tier=tier, resumable=tier == "reserved")
        lab.ask(f"next-{tier}", tier=tier)
    lab.at(30 * DAY)
    assert lab.states("on-demand", "reserved") == ["ACTIVE", "ACTIVE"]


@pytest.mark.parametrize(("tier", "starts"), [("spot", HOUR + 30), ("on-demand", None)])
def test_spot_takes_a_turn_only_from_spot(tier, starts):
    lab = with_turns()
    lab.ask("long", tier=tier, resumable=True)
    lab.ask("short", tier="spot")
    lab.at(2 * HOUR)
    assert lab.started("short") == starts


def test_a_turn_is_taken_from_the_work_with_most_service():
    lab = with_turns(2)
    lab.ask("old", resumable=True)
    lab.at(DAY)
    lab.ask("young", resumable=True)
    lab.at(DAY + 2 * HOUR)
    lab.ask("short")
    assert lab.states("old", "young") == ["SUSPENDING", "ACTIVE"]


def test_two_equals_do_not_swap_back_and_forth():
    lab = with_turns()
    for id_ in "ab":
        lab.ask(id_, resumable=True, lasting=24 * HOUR)
    lab.at(3 * DAY)
    assert lab.states("a", "b") == ["SUSPENDED", "SUSPENDED"]
    assert len(preemptions(lab, "a") + preemptions(lab, "b")) <= 5


def test_waiting_restores_standing_so_wide_work_does_not_starve_behind_a_stream_of_short_work():
    lab = with_turns(2)
    lab.ask("wide", "gpu-16", resumable=True, lasting=3 * HOUR)
    for number in range(400):
        lab.at(number * 900)
        lab.ask(f"s{number}", lasting=1800)
    assert lab["wide"].state == "SUSPENDED"


def test_lost_work_counts_from_the_last_checkpoint():
    lab = Lab(hosts=2)
    lab.ask("old", tier="spot")
    lab.at(100)
    lab.ask("young", tier="spot")
    lab.at(190)
    lab.do("checkpoint", "old")
    lab.at(200)
    (notice,) = (event["data"] for event in lab.ask("urgent") if event["data"].get("to") == "SUSPENDING")
    assert (lab["old"].state, notice["lostChipMillis"]) == ("SUSPENDING", 8 * 10_000)
    assert refusal(lab.do("checkpoint", "urgent"))[0] == 9


def test_nothing_is_preempted_before_the_least_run_time_and_new_spot_cannot_keep_a_hold_waiting():
    lab = Lab(hosts=2, minRunSeconds=600)
    lab.ask("first", tier="spot")
    lab.at(100)
    lab.ask("whole", "gpu-16")
    lab.ask("second", tier="spot")
    lab.at(1000)
    assert (preemptions(lab, "first")[0].time, lab.started("whole"), lab.started("second")) == (600_000, 630, None)


def test_turns_begin_and_end_with_the_fleets_setting():
    lab = Lab(hosts=1)
    lab.ask("long", resumable=True)
    lab.ask("short", lasting=1)
    lab.at(DAY)
    lab.apply(location({"gpu": pool(1, turnSeconds=HOUR)}))
    lab.at(DAY + 40)
    assert lab.started("short") == DAY + 30
    lab.apply(location({"gpu": pool(1)}))
    lab.ask("later")
    lab.at(2 * DAY)
    assert lab.states("long", "later") == ["ACTIVE", WAITING]


def test_a_simulation_of_work_that_would_take_turns_for_ever_comes_to_an_end(monkeypatch):
    monkeypatch.setattr("sliceq.simulation.simulator._MOST_ENDLESS_TURNS", 50)
    lab = with_turns()
    for id_ in "ab":
        lab.ask(id_, resumable=True)
    lab.simulator.advance()
    assert lab.simulator.takes_turns_for_ever


def test_a_simulation_of_many_turns_that_a_limit_ends_runs_to_that_end(monkeypatch):
    monkeypatch.setattr("sliceq.simulation.simulator._MOST_ENDLESS_TURNS", 3)
    lab = with_turns()
    for id_ in "ab":
        lab.ask(id_, resumable=True, max_run=100_000)
    lab.simulator.advance()
    assert not lab.simulator.takes_turns_for_ever
