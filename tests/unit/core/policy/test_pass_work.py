"""No legal queue makes a pass long. Work is counted here, and timed in benchmarks/scaling.py."""

import pytest

from sliceq.core.placement.search import Search
from sliceq.core.policy import passes
from sliceq.explain.activities import explain
from tests.support.builders import node_specs
from tests.support.lab import Lab

WAITING = "WAITING_FOR_RESOURCES"


@pytest.fixture
def searches(monkeypatch):
    made, search = [], Search.on
    monkeypatch.setattr(Search, "on", lambda *arguments: made.append(1) or search(*arguments))
    return made


def picky(lab, count, misses=1000):
    """With few misses left, the first gets the hold, and so counts alone."""
    for number in range(count):
        lab.at(number / count)
        lab.ask(f"p{number}", "gpu-1", placement=f"timed,{misses + number % 2},OPPORTUNITIES,fabric=x")


def test_an_idle_interval_costs_two_events_however_many_count_opportunities(searches):
    lab = Lab()
    picky(lab, 200)
    events, searches[:] = len(lab.events), []
    lab.at(101)
    assert len(lab.events) - events == 2 * 10
    assert len(searches) < 20 * 10


def test_freed_chips_are_one_event_for_all_that_miss_them():
    lab = Lab()
    lab.ask("brief", "gpu-1")
    picky(lab, 200)
    assert [event["type"] for event in lab.do("release", "brief")][2:] == ["sliceq.opportunity-missed.v1"]


def test_requests_that_share_a_counter_each_get_their_own_number_of_misses():
    lab = Lab()
    for id_, misses in (("a", 2), ("b", 5)):
        lab.ask(id_, "gpu-1", placement=f"timed,{misses},OPPORTUNITIES,fabric=x")
    for second in range(101):
        lab.at(second)
        if second == 30:
            lab.ask("c", "gpu-1", placement="timed,3,OPPORTUNITIES,fabric=y")
        if second == 41:
            left = [explain(lab.location, lab.name(id_), 41_000).windows[0].opportunities_left for id_ in "bc"]
    assert ([lab.started(id_) for id_ in "abc"], left, lab.location.opportunities) == ([20, 50, 60], [0, 1], {})


@pytest.mark.parametrize("constraint", ["in,rack,{}", "in,rack,all/{}", "notin,rack,not-self/{}"])
def test_tags_that_nobody_shares_do_not_make_each_request_a_case_of_its_own(searches, constraint):
    lab = Lab(racks={"a": {"hosts": "a[1-2]"}, "b": {"hosts": "b[1-2]"}})
    for id_ in "wxyz":
        lab.ask(id_)
    for number in range(300):
        lab.ask(f"r{number}", "gpu-16", tags=[f"t{number}"], placement=constraint.format(f"t{number}"))
    lab.do("release", "w")
    searches.clear()
    lab.do("release", "z")
    assert len(searches) < 30


def test_a_tag_counts_again_once_a_second_request_carries_it():
    lab = Lab(racks={"a": {"hosts": "a[1-2]"}, "b": {"hosts": "b[1-2]", "attributes": {"x": "b"}}})
    lab.ask("filler", "gpu-32", lasting=10)
    lab.ask("first", tags=["t"], placement="x=b")
    lab.ask("unrelated", tags=["u"], placement="in,rack,all/u")
    lab.ask("second", tags=["t"], placement="in,rack,all/t", valid_after=20)
    lab.do("release", "unrelated")
    lab.at(20)
    assert lab.hosts("first") + lab.hosts("second") == ["b1", "b2"]


def test_a_request_waits_with_a_tag_that_was_its_alone_once_another_has_it():
    lab = Lab(hosts=2)
    lab.ask("filler", "gpu-16", lasting=10)
    lab.ask("carrier", tags=["t"], priority=1, valid_after=5, lasting=50)
    lab.ask("shy", placement="notin,rack,all/u", tier="spot")
    lab.ask("other", tags=["u"], lasting=50)
    lab.do("release", "carrier")
    lab.at(100)
    assert lab.started("shy") == 60


def unlike_requests(lab, count):
    """Each has a constraint of its own, and waits for a tag that never comes."""
    for number in range(count):
        lab.ask(f"u{number}", "gpu-1", placement=f"AND(in,rack,all/absent:x!=v{number})")


@pytest.mark.parametrize("backfill", [True, False])
def test_a_pass_stops_searching_and_further_passes_reach_the_rest(monkeypatch, searches, backfill):
    monkeypatch.setattr(passes, "MISSES_IN_A_PASS", 20)
    lab = Lab(hosts=1, backfill=backfill)
    lab.ask("filler")
    lab.ask("owner", "gpu-1")
    unlike_requests(lab, 200)
    lab.ask("deep", "gpu-1", placement="x!=y")
    lab.ask("plain", "gpu-1")
    searches.clear()
    lab.do("release", "filler")
    assert len(searches) < 100
    assert lab.states("plain", "deep") == ["ACTIVE", WAITING]
    assert explain(lab.location, lab.name("deep"), 0).cause == ("NEXT_PASS" if backfill else "NO_BACKFILL")
    lab.simulator.advance()
    assert 0 < lab.started("deep") < 20


def test_postponed_requests_get_their_turn_although_every_pass_is_cut_short(monkeypatch):
    monkeypatch.setattr(passes, "MISSES_IN_A_PASS", 20)
    lab = Lab(hosts=1)
    lab.ask("filler")
    lab.ask("owner", "gpu-1")
    unlike_requests(lab, 100)
    lab.ask("deep", "gpu-1", placement="x!=y")
    lab.do("release", "filler")
    for number in range(100):
        lab.ask(f"brief{number}", "gpu-1", lasting=0.05)
        lab.at((number + 1) / 10)
    assert lab["deep"].state == "ACTIVE"


def test_requests_of_many_mixed_sizes_are_bounded_too(monkeypatch, searches):
    monkeypatch.setattr(passes, "MISSES_IN_A_PASS", 20)
    lab = Lab(hosts=40)
    for number in range(40):
        lab.ask(f"half{number}", "gpu-5")
    for number in range(100):
        lab.ask(f"m{number}", body=node_specs(*["gpu-6"] * (2 + number % 10), *["gpu-1"] * (1 + number // 10)))
    searches.clear()
    lab.do("release", "half39")
    assert len(searches) < 50
