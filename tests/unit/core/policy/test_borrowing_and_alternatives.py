"""Requests that can start in more than one way."""

import pytest

from sliceq.parsing.documents import Invalid
from tests.support.builders import location, pool
from tests.support.lab import Lab, refusal

WAITING = "WAITING_FOR_RESOURCES"


def with_quota(hosts=2, reservations=None, **terms):
    projects = {"vision": {"quota": {"gpu": 8}, **terms}, "*": {}}
    return Lab(location({"gpu": pool(hosts)}, projects=projects, reservations=reservations or {}))


def test_over_quota_a_borrower_starts_on_idle_chips_and_is_preempted_as_spot_is():
    lab = with_quota()
    lab.ask("own", borrow=True)
    lab.ask("more", borrow=True, requeue=True)
    assert [(lab[id_].state, lab[id_].borrowing) for id_ in ("own", "more")] == [("ACTIVE", False), ("ACTIVE", True)]
    lab.ask("other", project="other")
    lab.at(30)
    assert (lab.started("other"), lab["more"].state, lab["own"].state) == (30, WAITING, "ACTIVE")


def test_a_borrower_becomes_safe_where_it_stands_before_what_waits_behind_it():
    lab = with_quota()
    lab.ask("own", lasting=10)
    lab.ask("more", borrow=True)
    lab.ask("next")
    lab.at(10)
    assert (lab["more"].borrowing, lab["more"].attempt, lab["next"].state) == (False, 1, WAITING)
    lab.ask("other", "gpu-16", project="other")
    assert lab["more"].state == "ACTIVE"


def test_a_later_borrower_does_not_take_the_quota_from_a_request_that_waits_for_it():
    lab = with_quota()
    lab.ask("own", lasting=10)
    lab.ask("plain")
    lab.ask("more", borrow=True)
    lab.at(10)
    assert (lab["plain"].state, lab["more"].borrowing) == ("ACTIVE", True)


def test_a_borrower_preempts_nobody_and_goes_after_on_demand_work():
    lab = with_quota()
    lab.ask("own")
    lab.ask("spot", tier="spot", project="other", lasting=10)
    lab.ask("more", borrow=True)
    assert lab.states("spot", "more") == ["ACTIVE", WAITING]
    lab.ask("other", project="other")
    lab.at(40)
    assert lab.states("other", "more") == ["ACTIVE", WAITING]


def test_a_borrower_keeps_to_its_spot_quota_and_off_reserved_hosts():
    for lab in (with_quota(spotQuota={"gpu": 4}), with_quota(reservations={"r": {"project": "x", "hosts": "h2"}})):
        lab.ask("own")
        lab.ask("more", borrow=True)
        assert lab["more"].state == WAITING


def test_a_request_above_its_whole_quota_may_still_borrow():
    lab = with_quota()
    lab.ask("large", "gpu-16", borrow=True)
    assert lab["large"].borrowing


def test_a_borrower_on_held_hosts_goes_on_borrowing_so_that_the_hold_is_kept():
    lab = with_quota(3)
    lab.ask("own", lasting=10)
    lab.ask("until-100", project="other", max_run=100)
    lab.ask("whole", "gpu-24", project="other")
    lab.ask("more", borrow=True)
    lab.at(200)
    assert lab.started("whole") == 130


@pytest.fixture
def lab():
    pools = {"slow": pool(racks={"s": {"hosts": "s[1-2]"}}), "fast": pool(racks={"f": {"hosts": "f1"}})}
    return Lab(location(pools))


def test_it_starts_in_the_first_alternative_that_can_take_it_and_only_once(lab):
    for id_ in "abc":
        lab.ask(id_, "fast-8", alternatives=["slow-16", "slow-8"])
    assert [(lab[id_].spec.pool, lab[id_].spec.chips) for id_ in "ab"] == [("fast", 8), ("slow", 16)]
    assert lab["c"].state == WAITING
    assert "it also waits for" in lab.why("c").message
    lab.do("release", "a")
    lab.do("release", "b")
    assert (lab.hosts("c"), lab["c"].attempt, lab["c"].hold) == (["f1"], 1, None)


def test_an_alternative_opens_after_its_time(lab):
    lab.ask("a", "fast-8")
    lab.ask("b", "fast-8", alternatives=[("slow-8", 600)])
    assert "slow-8 in 10m" in lab.why("b").message
    lab.at(1000)
    assert (lab.started("b"), lab["b"].spec.pool) == (600, "slow")


def test_it_has_one_hold_at_a_time(lab):
    lab.ask("a", "fast-8")
    lab.ask("b", "slow-16")
    lab.ask("c", "fast-8", alternatives=["slow-16"])
    assert sum(len(each.holds) for each in lab.location.pools.values()) == 1


def test_of_alternatives_in_one_pool_the_hold_is_always_for_the_first():
    labs = [Lab(location({"gpu": pool(4)})) for _ in range(20)]  # each has its lines at other addresses
    for lab in labs:
        lab.ask("a", "gpu-32")
        lab.ask("b", "gpu-16", alternatives=["gpu-24", "gpu-8", "gpu-32"])
    assert [(lab["b"].spec.chips, len(lab["b"].hold)) for lab in labs] == [(16, 2)] * 20


def test_it_chooses_afresh_at_each_attempt(lab):
    lab.ask("a", "fast-8", lasting=10)
    lab.ask("b", "fast-8", alternatives=["slow-8"], requeue=True)
    lab.at(10)
    lab.do("requeue", "b")
    assert (lab["b"].attempt, lab.hosts("b")) == (2, ["f1"])


def test_it_fails_only_if_no_alternative_could_ever_start(lab):
    lab.ask("late", "fast-16", alternatives=[("slow-16", 5)])
    lab.ask("never", "fast-16", alternatives=["slow-24"])
    lab.at(5)
    assert (lab.started("late"), lab["never"].state) == (5, "FAILED")
    assert "unknown type" in refusal(lab.ask("typo", "fast-8", alternatives=["solw-8"]))[1]


def test_it_outlives_the_pool_that_it_asked_for_first(lab):
    lab.set_host("f1", "DOWN")
    lab.ask("a", "slow-16", lasting=10)
    lab.ask("b", "fast-8", alternatives=["SLOW-8", "slow-8"])
    lab.apply(location({"slow": pool(racks={"s": {"hosts": "s[1-2]"}})}))
    lab.at(10)
    assert lab.hosts("b") == ["s1"]


@pytest.mark.parametrize("options", [{"borrow": True}, {"alternatives": ["slow-8"]}])
def test_opportunities_are_not_counted_for_what_waits_in_several_lines(lab, options):
    with pytest.raises(Invalid, match="use MILLISECONDS"):
        lab.ask("a", "fast-8", placement="timed,3,OPPORTUNITIES,fabric=ib", **options)
