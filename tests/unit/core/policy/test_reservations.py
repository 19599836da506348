from sliceq.model.times import to_rfc3339
from tests.support.builders import location, pool
from tests.support.lab import Lab, refusal

WAITING = "WAITING_FOR_RESOURCES"


def lab_with(hosts=3, start=None, until=None, **more):
    dates = {key: to_rfc3339(time * 1000) for key, time in (("from", start), ("until", until)) if time}
    reservations = {"launch": {"project": "vision", "hosts": "h[1-2]", **dates}, **more}
    return Lab(location({"gpu": pool(hosts)}, reservations=reservations, projects={"*": {"quota": {"gpu": 24}}}))


def test_reserved_work_stays_on_its_hosts_and_on_demand_work_off_them():
    lab = lab_with()
    lab.ask("on-demand")
    lab.ask("own-on-demand")
    lab.ask("reserved", "gpu-16", tier="reserved")
    lab.do("release", "on-demand")
    lab.do("release", "own-on-demand")
    lab.ask("more", tier="reserved")
    assert (lab.hosts("reserved"), lab["more"].state) == (["h1", "h2"], WAITING)
    assert lab.path("own-on-demand")[2] == WAITING


def test_another_projects_reservation_is_refused():
    assert refusal(lab_with().ask("a", project="speech", reservation="launch"))[0] == 7


def test_what_only_fits_across_the_tiers_is_unsatisfiable():
    lab = lab_with()
    lab.ask("on-demand", "gpu-16")
    lab.ask("reserved", "gpu-24", tier="reserved")
    lab.ask("spot", "gpu-24", tier="spot")
    assert lab.states("on-demand", "reserved", "spot") == ["FAILED", "FAILED", "ACTIVE"]


def test_idle_reserved_hosts_are_lent_to_spot_last_and_taken_back_with_notice():
    lab = lab_with()
    lab.ask("first", tier="spot", project="speech")
    lab.ask("second", tier="spot", project="speech")
    assert lab.hosts("first") + lab.hosts("second") == ["h3", "h1"]
    lab.ask("owner", "gpu-16", reservation="launch")
    lab.at(30)
    assert (lab.states("first", "second"), lab.started("owner")) == (["ACTIVE", "SUSPENDED"], 30)


def test_a_named_reservation_is_the_only_one_used_and_each_has_its_own_hold():
    lab = lab_with(hosts=5, extra={"project": "vision", "hosts": "h[3-4]"})
    for id_, options in [("a", {"reservation": "extra"}), ("b", {"reservation": "launch"}), ("c", {})]:
        lab.ask(id_, "gpu-1", **options)
        lab.ask(f"{id_}-large", "gpu-16" if options else "gpu-8", **options)
    assert [sorted(lab[f"{id_}-large"].hold) for id_ in "abc"] == [["h3", "h4"], ["h1", "h2"], ["h5"]]


def test_before_its_date_only_work_that_will_be_gone_uses_a_reservations_hosts():
    lab = lab_with(hosts=2, start=100, until=200)
    lab.ask("owner", reservation="launch", lasting=10)
    lab.ask("no-limit")
    lab.ask("overruns", max_run=101)
    lab.ask("in-time", max_run=100)
    lab.ask("spot", tier="spot")
    lab.at(1000)
    assert [lab.started(id_) for id_ in ("in-time", "spot", "owner", "no-limit", "overruns")] == [0, 0, 100, 200, 230]


def test_when_a_reservation_ends_its_work_runs_on_and_its_queue_fails():
    lab = lab_with(until=100)
    lab.ask("running", "gpu-16", tier="reserved")
    lab.ask("queued", tier="reserved")
    lab.at(150)
    lab.ask("late", tier="reserved")
    assert (lab["running"].state, lab.story("queued")[-1]) == ("ACTIVE", (100, "FAILED", "UNSATISFIABLE"))
    assert lab["late"].state == "FAILED"
