"""Tiers, fair share and quota."""

from tests.support.builders import location, pool
from tests.support.lab import Lab

WAITING = "WAITING_FOR_RESOURCES"


def lab_with(projects, hosts=4, **settings):
    return Lab(location({"gpu": pool(hosts, **settings)}, projects={"*": {}, **projects}))


def queue_behind_a_full_pool(lab, hosts):
    """The first to wait gets the hold, so that is done by a request that ends at once."""
    lab.ask("filler", f"gpu-{8 * hosts}", project="other", lasting=10)
    lab.ask("has-the-hold", "gpu-1", project="other", lasting=0)


def test_chips_are_shared_out_by_weight():
    lab = lab_with({"heavy": {"weight": 3}, "light": {"weight": 1}}, hosts=8)
    queue_behind_a_full_pool(lab, 8)
    for project in ("light", "heavy"):
        for number in range(8):
            lab.ask(f"{project}{number}", project=project)
    lab.at(10)
    assert [lab.states(*(f"{project}{n}" for n in range(8))).count("ACTIVE") for project in ("heavy", "light")] == [
        6,
        2,
    ]


def test_priority_does_not_reach_across_projects():
    lab = lab_with({}, hosts=1)
    queue_behind_a_full_pool(lab, 1)
    lab.ask("modest", project="a")
    lab.ask("pushy", project="b", priority=1000)
    lab.at(10)
    assert lab.states("modest", "pushy") == ["ACTIVE", WAITING]


def test_on_demand_goes_before_spot_that_came_earlier():
    lab = Lab(hosts=1)
    lab.ask("holder", lasting=10)
    lab.ask("spot", tier="spot", priority=9)
    lab.ask("on-demand")
    lab.at(10)
    assert lab.states("spot", "on-demand") == [WAITING, "ACTIVE"]


def test_more_than_the_whole_quota_is_unsatisfiable_but_spot_is_outside_it():
    lab = lab_with({"vision": {"quota": {"gpu": 8}}})
    lab.ask("a", "gpu-16")
    lab.ask("b", "gpu-16", tier="spot")
    lab.ask("c", "gpu-8")
    assert lab.states("a", "b", "c") == ["FAILED", "ACTIVE", "ACTIVE"]
    assert "quota" in lab["a"].error.message


def test_each_pool_has_a_quota_of_its_own():
    pools = {name: pool(racks={name: {"hosts": f"{name}[1-4]"}}) for name in ("gpu", "big", "open")}
    lab = Lab(location(pools, projects={"vision": {"quota": {"gpu": 8, "big": 16}}}))
    for name in pools:
        for number in range(3):
            lab.ask(f"{name}{number}", f"{name}-8")
    assert [lab.states(f"{name}0", f"{name}1", f"{name}2").count("ACTIVE") for name in pools] == [1, 2, 3]


def test_a_project_at_its_quota_holds_no_hosts_and_delays_nobody():
    for backfill in (True, False):
        lab = lab_with({"vision": {"quota": {"gpu": 16}}}, backfill=backfill)
        lab.ask("running", "gpu-16")
        lab.ask("over", "gpu-16")
        lab.ask("neighbour", "gpu-16", project="speech")
        assert (lab["over"].state, lab["over"].hold, lab["neighbour"].state) == (WAITING, None, "ACTIVE")


def test_finished_records_hold_no_quota_and_releasing_twice_credits_it_once():
    lab = lab_with({"vision": {"quota": {"gpu": 8}}})
    lab.ask("expired", valid_until=0)
    for id_ in "abc":
        lab.ask(id_)
    lab.do("release", "a")
    lab.do("release", "a")
    lab.do("delete", "a")
    assert lab.states("expired", "b", "c") == ["FAILED", "ACTIVE", WAITING]


def test_a_hold_counts_against_quota():
    lab = lab_with(
        {"vision": {"quota": {"gpu": 16}}}, racks={"a": {"hosts": "a[1-2]"}, "b": {"hosts": "b1", "block": "b"}}
    )
    lab.ask("holder", "gpu-16", project="speech")
    lab.ask("large", "gpu-16")
    lab.ask("small", "gpu-1")
    assert (lab["large"].hold, lab["small"].state) == ({"a1": 8, "a2": 8}, WAITING)


def test_small_requests_use_spare_quota_but_cannot_keep_a_large_one_from_it_for_ever():
    lab = lab_with({"vision": {"quota": {"gpu": 16}}})
    lab.ask("earlier", "gpu-8", lasting=100)
    lab.ask("large", "gpu-16", lasting=10)
    for number in range(40):
        lab.at(number * 10)
        lab.ask(f"small{number}", "gpu-1", lasting=35)
    assert (lab.started("small0"), lab.started("large")) == (0, 125)


def test_a_lower_quota_evicts_nobody_and_a_higher_one_starts_what_waited():
    lab = lab_with({"vision": {"quota": {"gpu": 16}}})
    for id_ in "abc":
        lab.ask(id_)
    lab.apply(location(projects={"vision": {"quota": {"gpu": 8}}}))
    assert lab.states("a", "b", "c") == ["ACTIVE", "ACTIVE", WAITING]
    lab.apply(location(projects={"vision": {"quota": {"gpu": 24}}}))
    assert lab["c"].state == "ACTIVE"
