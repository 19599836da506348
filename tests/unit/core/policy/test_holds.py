"""Holds and backfill."""

import pytest

from sliceq.explain.activities import explain
from sliceq.model.times import to_rfc3339
from tests.support.builders import location, pool
from tests.support.lab import Lab

WAITING = "WAITING_FOR_RESOURCES"


@pytest.mark.parametrize("limit", [None, 100])
def test_endless_small_jobs_do_not_starve_a_large_one(limit):
    lab = Lab()
    for number in range(200):
        lab.at(number * 3)
        lab.ask(f"small{number}", "gpu-1", lasting=95, max_run=limit, project="swarm")
        if number == 40:
            lab.ask("large", "gpu-32", lasting=1)
    assert lab.started("large") <= 120 + (limit or 95)


def test_a_short_job_fills_the_gap_before_a_hold_and_a_longer_one_does_not():
    lab = Lab(hosts=2)
    lab.ask("holder", max_run=100)
    lab.ask("large", "gpu-16")
    lab.ask("no-limit", "gpu-4")
    lab.ask("too-long", "gpu-4", max_run=101)
    lab.ask("just-fits", "gpu-4", max_run=100)
    assert lab.states("no-limit", "too-long", "just-fits") == [WAITING, WAITING, "ACTIVE"]
    lab.at(100)
    assert lab.started("large") == 100


def test_a_gap_goes_to_the_first_in_order_that_is_short_enough():
    lab = Lab(hosts=2)
    lab.ask("holder", max_run=100)
    lab.ask("brief", max_run=10)
    lab.ask("large", "gpu-16")
    for id_, limit, priority in [("long", 500, 9), ("shortest", 5, 0), ("preferred", 80, 1)]:
        lab.ask(id_, max_run=limit, priority=priority)
    lab.at(100)
    assert [lab.started(id_) for id_ in ("long", "preferred", "shortest", "large")] == [None, 10, 90, 100]


def test_a_drivers_known_times_count_towards_a_gap():
    lab = Lab(hosts=2, driver={"kind": "simulated", "startSeconds": 5, "stopSeconds": 5})
    lab.ask("holder", max_run=100)
    lab.ask("large", "gpu-16")
    lab.at(10)
    lab.ask("too-long", "gpu-4", max_run=91)
    lab.ask("just-fits", "gpu-4", max_run=90)
    lab.at(110)
    assert [lab.started(id_) for id_ in ("too-long", "just-fits", "large")] == [None, 10, 110]


def test_with_no_known_start_spot_uses_held_hosts_where_long_work_may_not_and_is_preempted_in_time():
    lab = Lab(hosts=2)
    lab.ask("holder", lasting=100)
    lab.ask("large", "gpu-16")
    lab.ask("long", max_run=3601)
    lab.ask("spot", tier="spot")
    assert lab.states("long", "spot") == [WAITING, "ACTIVE"]
    lab.at(200)
    assert (lab.started("large"), lab["spot"].reason) == (130, "PREEMPTED")


def test_a_hold_takes_the_hosts_that_are_known_to_be_free_soonest():
    lab = Lab()
    for id_, limit in [("a", 400), ("b", 100), ("c", None), ("d", 200)]:
        lab.ask(id_, max_run=limit)
    lab.ask("large", "gpu-16")
    assert lab["large"].hold == {"h2": 8, "h4": 8}


def test_a_hold_swaps_busy_hosts_for_others_that_fall_idle():
    lab = Lab(hosts=4)
    lab.at(5)
    for id_, lasting in [("a", 995), ("b", 995), ("c", 35), ("d", 45)]:
        lab.ask(id_, lasting=lasting)
    lab.ask("large", "gpu-16")
    lab.at(20)
    for id_ in "xy":
        lab.ask(id_, lasting=5000)
    lab.at(2000)
    assert lab.started("large") == 50


def test_an_owner_keeps_its_hold_against_a_higher_priority():
    lab = Lab(hosts=2)
    lab.ask("holder", lasting=100)
    lab.ask("large", "gpu-16")
    lab.ask("urgent", priority=100)
    lab.at(100)
    assert lab.states("large", "urgent") == ["ACTIVE", WAITING]


def test_a_hold_moves_when_a_host_leaves_and_is_dropped_when_too_few_are_left():
    lab = Lab(hosts=3)
    lab.ask("a", max_run=100)
    lab.ask("b", max_run=200)
    lab.ask("large", "gpu-16")
    assert set(lab["large"].hold) == {"h1", "h3"}
    lab.set_host("h1", "DRAINING")
    assert set(lab["large"].hold) == {"h2", "h3"}
    lab.ask("small", "gpu-1")
    lab.set_host("h2", "DRAINING")
    assert (lab["large"].hold, lab.hosts("small")) == (None, ["h3"])


def test_a_hold_outlasts_a_new_fleet_and_ends_with_its_owner():
    lab = Lab(hosts=2)
    lab.ask("holder")
    lab.ask("large", "gpu-16")
    lab.ask("small", "gpu-1", project="idle")
    lab.apply(location({"gpu": pool(racks={"r": {"hosts": "h1,new"}})}))
    assert (set(lab["large"].hold), lab["small"].state) == ({"h1", "new"}, WAITING)
    lab.do("release", "large")
    assert lab["small"].state == "ACTIVE"


def test_ten_thousand_that_wait_for_a_missing_shape_do_not_delay_one_that_fits():
    lab = Lab(racks={"a": {"hosts": "a[1-2]"}, "b": {"hosts": "b1", "block": "b"}})
    lab.ask("holder", "gpu-16")
    for number in range(10_000):
        lab.ask(f"r{number}", "gpu-16")
    assert [event["data"]["to"] for event in lab.ask("fits")] == ["CREATING", "ACCEPTED", "PROVISIONING", "ACTIVE"]


def test_with_one_down_host_in_every_rack_nothing_is_held_or_tried_again():
    lab = Lab(racks={name: {"hosts": f"{name}[1-4]"} for name in "abc"})
    for name in "abc":
        lab.set_host(f"{name}1", "DOWN")
    lab.ask("whole-rack", "gpu-32", same_rack=True)
    seen = len(lab.events)
    lab.simulator.advance()
    assert (lab["whole-rack"].state, lab["whole-rack"].hold, len(lab.events)) == (WAITING, None, seen)
    lab.set_host("b1", "UP")
    assert lab.hosts("whole-rack") == ["b1", "b2", "b3", "b4"]


@pytest.mark.parametrize("shape", [{}, {"same_rack": True}])
def test_a_hold_is_found_in_a_large_fleet_whose_best_hosts_are_scattered(shape):
    lab = Lab(racks={f"r{n}": {"hosts": f"r{n}h[1-4]", "block": f"b{n}"} for n in range(100)})
    for number in range(400):
        lab.ask(f"r{number}", max_run=100 if number % 4 == 0 else 1000 + number)
    lab.ask("large", "gpu-32", **shape)
    assert set(lab["large"].hold) == {"r0h1", "r0h2", "r0h3", "r0h4"}


def test_without_backfill_no_other_project_passes_a_holds_owner():
    lab = Lab(hosts=2, backfill=False)
    for id_ in "ab":
        lab.ask(id_, "gpu-5")
    lab.ask("owner")
    lab.ask("small", "gpu-1", project="idle")
    assert lab["small"].state == WAITING


def test_without_backfill_a_holds_owner_still_gets_its_opportunities():
    lab = Lab(hosts=2, backfill=False)
    lab.ask("picky", nodes=2, placement="timed,3,OPPORTUNITIES,f=a", lasting=5)
    lab.ask("other", project="idle")
    lab.at(100)
    assert (lab.started("picky"), lab.started("other")) == (30, 35)


def test_no_host_is_emptied_for_a_request_that_needs_its_tenant():
    lab = Lab()
    lab.ask("db", "gpu-1", tags=["db"])
    lab.ask("near", "gpu-8", placement="in,node,all/db")
    assert (lab["near"].state, lab["near"].hold) == (WAITING, None)


def test_a_request_that_must_share_a_host_with_a_tag_is_not_starved_there():
    lab = Lab(hosts=1)
    lab.ask("cache", "gpu-1", tags=["data"])
    for number in range(100):
        lab.at(number * 10)
        lab.ask(f"small{number}", "gpu-1", lasting=65)
        if number == 10:
            lab.ask("reader", "gpu-4", placement="in,node,app-id/cache/data", lasting=1)
    assert lab.started("reader") == 135


def test_no_host_is_kept_beside_a_tag_whose_carrier_leaves_no_room():
    lab = Lab(hosts=2)
    lab.ask("cache", "gpu-6", tags=["data"])
    lab.ask("reader", "gpu-4", placement="in,node,all/data")
    assert (lab["reader"].state, lab["reader"].hold) == ("WAITING_FOR_RESOURCES", None)


@pytest.mark.parametrize("tier", ["on-demand", "spot"])
def test_tags_are_drained_from_a_rack_for_a_request_that_shuns_them(tier):
    lab = Lab(hosts=4)
    for number in range(100):
        lab.at(number * 10)
        lab.ask(f"noisy{number}", "gpu-1", tags=["noisy"], tier=tier, lasting=25)
        if number == 10:
            lab.ask("quiet", placement="notin,rack,all/noisy", lasting=1)
            lab.ask("harmless", "gpu-1", tier=tier)
    assert (lab.started("quiet"), lab.started("harmless")) == (125, 100)


def test_a_rack_that_is_free_of_a_tag_is_waited_for_before_one_is_drained_of_it():
    lab = Lab(racks={"a": {"hosts": "a[1-2]", "attributes": {"x": "a"}}, "b": {"hosts": "b1"}})
    lab.ask("noisy", "gpu-1", tags=["noisy"], placement="x=a")
    lab.ask("busy", placement="x!=a", max_run=100)
    lab.ask("quiet", placement="notin,rack,all/noisy")
    assert lab["quiet"].hold == {"b1": 8}


def test_short_work_uses_held_hosts_while_a_tag_is_known_to_stay():
    lab = Lab(hosts=2)
    lab.ask("noisy", tags=["noisy"], max_run=100)
    lab.ask("quiet", placement="notin,rack,all/noisy")
    lab.ask("long", max_run=101)
    lab.ask("short", max_run=100)
    lab.at(100)
    assert [lab.started(id_) for id_ in ("short", "quiet")] == [0, 100]


def test_a_hold_whose_start_is_not_known_serves_short_work_and_its_owner_waits_at_most_that_long():
    lab = Lab(hosts=2)
    lab.ask("notebook", "gpu-1", lasting=10_000)
    lab.ask("whole", "gpu-16")
    lab.at(9999)
    lab.ask("hour", max_run=3600)
    lab.at(10_001)
    lab.ask("later", max_run=3600)
    lab.at(20_000)
    assert (lab.started("hour"), lab.started("whole"), lab.started("later")) == (9999, 9999 + 3600, None)


@pytest.mark.parametrize("setting", [{"lendSeconds": 0}, {"lendSeconds": 59}, {"backfill": False}])
def test_a_pool_may_lend_held_hosts_for_less_or_not_at_all(setting):
    lab = Lab(hosts=2, **setting)
    lab.ask("notebook", "gpu-1")
    lab.ask("whole", "gpu-16")
    lab.ask("minute", max_run=60)
    assert lab["minute"].state == WAITING


def test_there_is_no_hold_on_hosts_that_will_be_reserved_by_the_time_that_they_are_empty():
    coming = {"project": "other", "hosts": "h2", "from": to_rfc3339(4000_000), "until": to_rfc3339(9000_000)}
    lab = Lab(location({"gpu": pool(3)}, reservations={"launch": coming}))
    lab.ask("first", max_run=5000)
    lab.ask("big", "gpu-24", max_run=100)
    lab.ask("small", lasting=10)
    assert (lab["big"].hold, lab["small"].state) == (None, "ACTIVE")
    assert "would run into reservation launch" in explain(lab.location, lab.name("big"), 0).message


def test_a_long_window_of_opportunities_holds_hosts_only_near_its_end():
    lab = Lab(hosts=1)
    lab.ask("picky", placement="timed,100,OPPORTUNITIES,fabric=none")
    lab.ask("other", lasting=5)
    assert lab["other"].state == "ACTIVE"
    lab.at(2000)
    assert lab["picky"].state == "ACTIVE"


def test_wide_spot_work_gets_a_hold_that_binds_only_other_spot():
    lab = Lab(hosts=2)
    lab.ask("first", tier="spot", lasting=300, project="audio")
    lab.ask("wide", "gpu-16", tier="spot", lasting=10)
    lab.ask("narrow", tier="spot", project="audio")
    assert (lab["wide"].hold, lab["narrow"].state) == ({"h1": 8, "h2": 8}, WAITING)
    lab.ask("on-demand", lasting=1000)
    assert lab["on-demand"].state == "ACTIVE"
    lab.at(300)
    assert (lab["wide"].hold, lab["narrow"].state) == (None, "ACTIVE"), "it holds nothing that it could not use"
