"""How the core answers drivers and operators."""

from tests.support.builders import location, pool
from tests.support.lab import Lab, refusal

WAITING = "WAITING_FOR_RESOURCES"


def active(lab, id_, type_="gpu-8", **options):
    lab.ask(id_, type_, **options)
    lab.report(id_)
    assert lab[id_].state == "ACTIVE"


def test_chips_are_held_until_teardown_ends():
    lab = Lab(hosts=1, by_hand=True)
    active(lab, "a")
    lab.ask("b")
    lab.do("release", "a")
    assert lab.states("a", "b") == ["SUSPENDING", WAITING]
    lab.report("a")
    assert lab.states("a", "b") == ["SUSPENDED", "PROVISIONING"]


def test_a_failed_start_is_torn_down_backs_off_and_tries_another_host():
    lab = Lab(by_hand=True)
    lab.ask("a")
    lab.report("a", "h1")
    assert (lab["a"].state, lab["a"].order.action) == ("PROVISIONING", "stop")
    lab.report("a")
    assert lab.story("a")[-1] == (0, WAITING, "DRIVER_FAILED")
    lab.at(60)
    assert (lab.started("a"), lab.hosts("a"), lab["a"].attempt) == (3, ["h2"], 2)


def test_a_driver_that_always_fails_lets_others_run_and_then_fails_with_the_cause():
    lab = Lab(hosts=1, by_hand=True)
    lab.ask("doomed")
    lab.ask("other")
    lab.report("doomed", "h1")
    lab.report("doomed")
    assert lab["other"].state == "PROVISIONING"
    lab.do("release", "other")
    lab.report("other")
    for time in (100, 200):
        lab.at(time)
        lab.report("doomed", "h1")
        lab.report("doomed")
    assert (lab["doomed"].state, lab["doomed"].attempt, lab["doomed"].error.code) == ("FAILED", 3, 13)
    assert "h1: no route to host" in lab["doomed"].error.message


def test_a_late_report_from_an_earlier_attempt_is_ignored():
    lab = Lab(by_hand=True)
    lab.ask("a", requeue=True)
    first_start = lab["a"].order.seq
    lab.set_host("h1", "DOWN")
    lab.report("a")
    before = lab["a"]
    lab.report("a", order=first_start)
    assert (lab["a"], before.state, before.attempt) == (before, "PROVISIONING", 2)


def test_three_failed_stops_mark_the_host_down_and_the_request_moves_on():
    lab = Lab(by_hand=True)
    active(lab, "a", "gpu-4")
    active(lab, "neighbour", "gpu-4")
    lab.do("release", "a")
    for _ in range(2):
        lab.report("a", "h1")
        assert (lab["a"].state, lab["a"].order.hosts) == ("SUSPENDING", ("h1",))
    lab.report("a", "h1")
    assert (lab["a"].state, lab.location.host_state("h1")) == ("SUSPENDED", "DOWN")
    assert lab["neighbour"].reason == "HOST_LOST"


def test_a_stop_is_tried_only_once_on_a_host_that_is_down():
    lab = Lab(by_hand=True)
    active(lab, "a")
    lab.set_host("h1", "DOWN")
    lab.report("a", "h1")
    assert lab.story("a")[-1] == (0, "SUSPENDED", "HOST_LOST")


def test_a_release_during_teardown_cancels_the_requeue():
    lab = Lab(by_hand=True)
    active(lab, "a", requeue=True)
    lab.set_host("h1", "DOWN")
    assert lab.do("release", "a")[0]["type"] == "sliceq.acknowledged.v1"
    lab.report("a")
    assert lab["a"].state == "SUSPENDED"


def test_a_forced_delete_during_teardown_is_finished_afterwards():
    lab = Lab(by_hand=True)
    active(lab, "a")
    lab.do("release", "a")
    assert refusal(lab.do("delete", "a"))[0] == 9
    lab.do("delete", "a", force=True)
    lab.report("a")
    assert "a" not in lab


def test_a_reset_keeps_state_and_placement_and_needs_active():
    lab = Lab(by_hand=True)
    lab.ask("a")
    assert refusal(lab.do("reset", "a"))[0] == 9
    lab.report("a")
    lab.do("reset", "a")
    assert lab["a"].order.action == "reset"
    lab.report("a")
    assert (lab.path("a")[-2:], lab.hosts("a"), lab["a"].order) == (["PROVISIONING", "ACTIVE"], ["h1"], None)


def test_a_failed_reset_counts_as_a_lost_host():
    lab = Lab(by_hand=True)
    active(lab, "a")
    lab.do("reset", "a")
    lab.report("a", "h1")
    assert (lab["a"].state, lab["a"].reason, lab["a"].error.code) == ("SUSPENDING", "HOST_LOST", 13)


def test_the_simulated_driver_fails_at_about_its_rate_and_the_same_way_each_time():
    def first_attempts_failed():
        lab = Lab(hosts=25, driver={"kind": "simulated", "failureRate": 0.3})
        for number in range(200):
            lab.ask(f"r{number}", "gpu-1")
        lab.at(2.5)
        return [lab[f"r{number}"].state != "ACTIVE" for number in range(200)]

    failed = first_attempts_failed()
    assert 40 <= sum(failed) <= 80
    assert first_attempts_failed() == failed


def test_a_draining_host_keeps_its_work_and_takes_no_more():
    lab = Lab(hosts=1)
    lab.ask("a", "gpu-1")
    lab.set_host("h1", "DRAINING")
    lab.ask("b", "gpu-1")
    assert lab.states("a", "b") == ["ACTIVE", WAITING]


def test_a_requeued_request_keeps_its_place():
    lab = Lab(hosts=2)
    lab.ask("first", requeue=True)
    lab.ask("holder", lasting=50)
    lab.at(1)
    lab.ask("has-the-hold", lasting=10)
    lab.ask("later")
    lab.set_host("h1", "DOWN")
    lab.at(60)
    assert lab.states("first", "later") == ["ACTIVE", WAITING]


def test_an_unknown_host_is_not_found_and_a_repeat_is_acknowledged():
    lab = Lab()
    assert refusal(lab.set_host("h9", "DOWN"))[0] == 5
    assert [e["type"] for _ in range(2) for e in lab.set_host("h1", "DOWN", reason="ECC")] == [
        "sliceq.host-changed.v1",
        "sliceq.acknowledged.v1",
    ]


def test_a_fleet_that_takes_away_chips_in_use_is_refused():
    lab = Lab(hosts=2)
    lab.ask("a", "gpu-16")
    for pools in ({"gpu": pool(1)}, {"gpu": pool(2, chips=4)}, {"renamed": pool(2)}):
        code, message = refusal(lab.apply(location(pools)))
        assert code == 9
        assert "h2" in message


def test_a_new_fleet_keeps_work_and_host_states_and_starts_what_now_fits():
    lab = Lab(hosts=2)
    lab.ask("a")
    lab.set_host("h2", "DOWN")
    lab.ask("b")
    lab.apply(location({"gpu": pool(3)}))
    assert (lab.hosts("a"), lab.hosts("b"), lab.location.host_state("h2")) == (["h1"], ["h3"], "DOWN")


def test_a_forced_fleet_fails_the_queued_requests_that_it_makes_impossible():
    lab = Lab(hosts=2)
    lab.ask("a")
    lab.ask("b", "gpu-16")
    lab.apply(location({"gpu": pool(1)}), force=True)
    assert lab.story("b")[-1] == (0, "FAILED", "UNSATISFIABLE")
