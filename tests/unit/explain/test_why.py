"""Explanations and forecasts, case by case."""

import json
from datetime import UTC, datetime

import pytest
from click.testing import CliRunner

from sliceq import Refused
from sliceq.explain import forecast
from sliceq.explain.activities import dry_run, explain, with_forecast
from sliceq.explain.forecast import ForwardRun
from sliceq.explain.reasons import standings
from sliceq.model.records import Kind
from sliceq.parsing import records
from sliceq_cli.jobs.why.words import print_activities
from sliceq_cli.main import cli
from tests.support.builders import create, location, pool
from tests.support.lab import Lab

HOUR = 3600
COMING = {"from": "1970-01-01T01:00:00Z", "until": "1970-01-01T02:00:00Z"}


def why(lab, id_):
    view = explain(lab.location, lab.name(id_), lab.simulator.now)
    return with_forecast(view, ForwardRun(lab.location, lab.simulator.now).run())


def groups(view):
    return [(group.diagnostic, group.detail, group.host_ranges) for group in view.groups]


def starts(view):
    return [time and time.timestamp() for time in (view.estimated_start.expected, view.estimated_start.latest)]


def advice(view):
    return {each.kind: each.flags for each in view.suggestions}


@pytest.fixture
def lab():
    """Two blocks of two hosts, one of each busy; and a request for a whole block."""
    racks = {"r1": {"hosts": "h[1-2]", "block": "ib1"}, "r2": {"hosts": "h[3-4]", "block": "ib2"}}
    lab = Lab(racks=racks)
    for id_, hours in zip("abcd", (1, 9, 2, 9), strict=True):
        lab.ask(id_, max_run=hours * HOUR)
    lab.do("release", "b")
    lab.do("release", "d")
    lab.ask("big", "gpu-16", max_run=HOUR)
    return lab


def test_a_fragmented_wait_names_the_best_block_who_is_in_the_way_and_a_promise(lab):
    view = why(lab, "big")
    assert (view.reason, view.position, view.hold) == ("FRAGMENTED", 1, "h[1-2]")
    assert view.message == "needs 2 whole hosts in one block; 16 chips are free, but the best block, ib1, has 1"
    assert groups(view) == [("BUSY", None, "h[1,3]"), ("AVAILABLE", None, "h[2,4]")]
    assert [(each.name, each.hosts, each.until.timestamp()) for each in view.blockers] == [(lab.name("a"), "h1", HOUR)]
    assert starts(view) == [HOUR, HOUR + 30]
    assert advice(view) == {"smaller": "--type gpu-8"}


def test_a_request_behind_a_hold_is_told_the_limit_and_the_tier_that_would_pass(lab):
    lab.ask("filler")
    lab.ask("small", "gpu-4")
    view = why(lab, "small")
    assert (view.reason, view.position, [each.name for each in view.blockers]) == ("BEHIND", 2, [lab.name("big")])
    assert ("HELD", None, "h2") in groups(view)
    assert advice(view) == {"spot": "--spot", "shorter": "--for 59m"}
    assert starts(view) == [2 * HOUR, None]


def test_each_failing_leaf_has_its_own_group_and_the_open_window_is_shown():
    racks = {
        name: {"hosts": f"{name}[1-2]", "attributes": {"fabric": name, "cooling": "air"}} for name in ("ib", "eth")
    }
    lab = Lab(location({"gpu": pool(racks=racks)}, reservations={"r": {"project": "speech", "hosts": "eth2"}}))
    lab.set_host("ib2", "DRAINING")
    lab.ask("a", placement="timed,60000,MILLISECONDS,AND(fabric=ib:cooling=water)")
    view = why(lab, "a")
    assert set(groups(view)) == {
        ("DRAINING", None, "ib2"),
        ("RESERVED", "r", "eth2"),
        ("CONSTRAINT", "fabric=ib", "eth1"),
        ("CONSTRAINT", "cooling=water", "ib1"),
    }
    assert (view.reason, list(advice(view)), starts(view)) == ("CONSTRAINT", ["unconstrained"], [60, None])
    assert [(w.constraint, w.until.timestamp()) for w in view.windows] == [("AND(fabric=ib:cooling=water)", 60)]


def test_quota_preemption_and_a_valid_after_time_are_told_apart():
    lab = Lab(location({"gpu": pool(2)}, projects={"vision": {"quota": {"gpu": 8}}, "speech": {}}))
    lab.ask("own", max_run=100)
    lab.ask("victim", project="speech", tier="spot")
    lab.ask("over", "gpu-1")
    lab.ask("later", project="speech", valid_after=500)
    lab.ask("preemptor", project="speech")
    seen = {
        id_: (v.reason, [b.name for b in v.blockers], starts(v))
        for id_ in ("over", "later", "preemptor")
        for v in [why(lab, id_)]
    }
    assert seen == {
        "over": ("QUOTA", [lab.name("own")], [100, None]),
        "later": ("NOT_YET_VALID", [], [None, None]),
        "preemptor": ("PREEMPTING", [lab.name("victim")], [30, 30]),
    }
    assert why(lab, "victim").message == "it was preempted 0s ago, after running for 0s; its notice ends in 30s"


def test_a_program_whose_time_is_unknown_allows_no_promise():
    lab = Lab(hosts=1, by_hand=True)
    lab.ask("a", max_run=100)
    lab.ask("b")
    assert starts(why(lab, "b")) == [100, None]
    lab.report("a", "h1")
    lab.report("a")
    assert why(lab, "a").reason == "BACKOFF"


def test_places_in_the_queue_are_the_order_in_which_requests_start():
    lab = Lab(location({"gpu": pool(12)}, projects={"vision": {"weight": 2}, "speech": {}, "*": {}}))
    lab.ask("all", "gpu-96", project="other")
    for number in range(12):
        lab.ask(f"j{number}", project="vision" if number < 8 else "speech", priority=number % 3)
    placed = list(standings(lab.location, 0))
    events = lab.do("release", "all")
    assert placed == [event["subject"] for event in events if event["data"].get("to") == "PROVISIONING"]


@pytest.mark.parametrize("limit", [None, 10 * HOUR])
def test_the_forecast_goes_by_how_long_work_really_ran(limit):
    lab = Lab(hosts=1)
    for number in range(14):
        lab.ask(f"j{number}", lasting=600, max_run=limit)
    assert starts(why(lab, "j1"))[0] == limit
    lab.at(10 * 600 + 100)
    assert [starts(why(lab, f"j{number}"))[0] for number in (11, 12, 13)] == [6600, 7200, 7800]


def test_requests_beyond_the_forward_runs_reach_follow_at_its_pace(monkeypatch):
    monkeypatch.setattr(forecast, "QUEUE_DEPTH", 5)
    lab = Lab(hosts=1)
    for number in range(20):
        lab.ask(f"j{number}", max_run=100)
    assert ForwardRun(lab.location, 0).run() == {lab.name(f"j{n}"): n * 100_000 for n in range(1, 20)}


def test_a_dry_run_gives_the_verdict_and_changes_nothing(lab):
    def tried(*arguments, **options):
        (command,) = records.to_commands(create(*arguments, **options), records.Channel.REQUESTS, 0)
        view, forward = dry_run(lab.location, command, 0)
        return with_forecast(view, forward.run()) if forward else view

    before = dict(lab.location.records()), lab.location.seq
    assert tried("x").message == "it would start now, on h4"
    assert tried("x", "gpu-24").state == "FAILED"
    assert starts(tried("x", "gpu-16")) == [2 * HOUR, None]
    with pytest.raises(Refused, match="already exists"):
        tried("big")
    assert (dict(lab.location.records()), lab.location.seq) == before


def test_why_explains_any_moment_of_a_log_even_of_a_request_that_is_gone(lab, tmp_path):
    lab.at(2 * 86400)
    (tmp_path / "log").write_text("\n".join(map(json.dumps, lab.events)))

    def run(*arguments):
        return CliRunner().invoke(cli, ["why", *arguments, "--events", tmp_path / "log"], catch_exceptions=False).output

    then = "--at", "1970-01-01T00:30Z"
    assert "big is waiting (FRAGMENTED)" in run("big", *then)
    assert "(in 30m)" in run("big", *then)
    assert json.loads(run(*then, "--json"))["groups"] == [
        {"reason": "FRAGMENTED", "count": 1, "chips": 16, "names": [lab.name("big")]}
    ]
    assert "it started 30m ago, 1h after it was asked for" in run("big", "--at", "1970-01-01T01:30Z")
    assert "reached its run limit 1d ago, after running for 1h; its record is gone" in run("big")
    assert "nobody was not found" in run("nobody")


def test_a_reserved_request_is_told_that_on_demand_hosts_are_free():
    lab = Lab(location({"gpu": pool(2)}, reservations={"r": {"project": "vision", "hosts": "h1"}}))
    lab.ask("first", tier="reserved")
    lab.ask("second", tier="reserved")
    assert ("on-demand", "as on-demand") in [(each.kind, each.text) for each in why(lab, "second").suggestions]


def test_nothing_is_suggested_to_a_request_that_a_due_timer_lets_start_as_it_is():
    lab = Lab(hosts=1)
    lab.ask("blocker", max_run=100)
    lab.ask("a")
    assert advice(explain(lab.location, lab.name("a"), 100_000)) == {}


def test_what_a_request_is_behind_is_its_cause(lab):
    lab.ask("filler")
    lab.ask("small", "gpu-4")
    claimed = Lab(hosts=1)
    claimed.ask("victim", "gpu-4", tier="spot")
    claimed.ask("preemptor")
    claimed.ask("small", "gpu-4", tier="spot")
    strict = Lab(hosts=2, backfill=False)
    for id_, type_ in (("a", "gpu-8"), ("b", "gpu-16"), ("small", "gpu-1")):
        strict.ask(id_, type_)
    seen = [(view.reason, view.cause) for each in (lab, claimed, strict) for view in [why(each, "small")]]
    assert seen == [("BEHIND", "HOLD"), ("BEHIND", "CLAIM"), ("BEHIND", "NO_BACKFILL")]


def test_quota_that_is_kept_for_an_older_request_is_told_from_quota_that_is_used():
    lab = Lab(location({"gpu": pool(4)}, projects={"vision": {"quota": {"gpu": 8}}}))
    lab.ask("first", "gpu-2")
    lab.ask("large", "gpu-8")
    lab.ask("passer", "gpu-2")
    lab.do("release", "first")
    lab.ask("late", "gpu-2")
    assert [(why(lab, id_).reason, why(lab, id_).cause) for id_ in ("large", "late")] == [
        ("QUOTA", "PROJECT_QUOTA"),
        ("QUOTA", "OLDER_REQUEST"),
    ]


WEEK = 7 * 24 * HOUR


@pytest.mark.parametrize("limit", [{"max_run": WEEK}, {"terminate_at": datetime.fromtimestamp(1200 + WEEK, UTC)}])
@pytest.mark.parametrize(
    ("runs", "others"),
    [(20, {}), (20, {"max_run": HOUR}), (20, {"max_run": WEEK, "project": "speech"}), (9, {"max_run": WEEK})],
)
def test_a_limit_is_believed_until_ten_like_runs_of_the_same_project_have_ended_early(limit, runs, others):
    lab = Lab(hosts=1)
    for number in range(runs):
        lab.ask(f"brief{number}", lasting=60, **others)
    lab.at(1200)
    lab.ask("blocker", **limit)
    lab.ask("a")
    assert starts(why(lab, "a"))[0] == 1200 + WEEK


def test_no_pace_is_drawn_from_a_run_that_ends_behind_work_with_no_end(monkeypatch):
    monkeypatch.setattr(forecast, "QUEUE_DEPTH", 3)
    lab = Lab(hosts=1)
    for number in range(8):
        lab.ask(f"j{number}", max_run=60 if number < 2 else None)
    assert ForwardRun(lab.location, 0).run() == {lab.name("j1"): 60_000, lab.name("j2"): 120_000}


@pytest.mark.parametrize("depth", [5, 2000])
def test_a_queue_that_reaches_past_the_calendar_is_still_explained(monkeypatch, depth):
    monkeypatch.setattr(forecast, "QUEUE_DEPTH", depth)
    lab, century = Lab(hosts=1), 100 * 365 * 24 * HOUR
    for number in range(90):
        lab.ask(f"j{number}", max_run=century)
    assert [starts(why(lab, id_))[0] for id_ in ("j70", "j71", "j89")] == [70 * century, None, None]


@pytest.mark.parametrize("asked", [{"type_": "gpu-64"}, {"valid_until": datetime.fromtimestamp(1, UTC)}])
def test_a_dry_run_reports_a_failure_of_which_no_record_would_be_kept(asked):
    lab = Lab(location(recordRetentionSeconds=0))
    (command,) = records.to_commands(create("x", **asked), records.Channel.REQUESTS, 5000)
    view, _ = dry_run(lab.location, command, 5000)
    assert (view.state, view.message[:15]) == ("FAILED", "it would fail: ")


def test_a_copy_that_follows_by_records_takes_their_changes_for_no_opportunity():
    lab = Lab(hosts=2)
    lab.ask("runner", "gpu-1")
    lab.ask("a", placement="timed,1,OPPORTUNITIES,x=y")
    lab.location.catch_up(lab.location.seq, 0, dict(lab.location.records(Kind.RESOURCE)))
    assert list(advice(why(lab, "a"))) == ["unconstrained"]


def test_a_start_before_any_limit_in_its_way_ends_is_called_a_guess(capsys):
    lab = Lab(hosts=1)
    for number in range(12):
        lab.ask(f"j{number}", lasting=60, max_run=WEEK)
    print_activities(why(lab, "j1").model_dump(mode="json"))
    assert "guess" not in capsys.readouterr().out
    lab.at(610)
    print_activities(why(lab, "j11").model_dump(mode="json"))
    assert "(in 50s), a guess from how long such work has run" in capsys.readouterr().out


def test_a_request_is_told_which_tag_nobody_has():
    lab = Lab()
    lab.ask("web", tags=["web"])
    lab.ask("a", placement="AND(in,rack,all/db:in,rack,all/web)")
    assert why(lab, "a").message.endswith("; no running request has the tag all/db")


def test_a_hold_on_the_hosts_that_a_request_waits_for_is_in_its_way():
    lab = Lab(hosts=1)
    for id_ in ("running", "owner", "a"):
        lab.ask(id_, max_run=100)
    assert [each.name for each in why(lab, "a").blockers] == [lab.name("running"), lab.name("owner")]


def test_the_cause_of_a_lost_host_is_told():
    lab = Lab(hosts=1)
    lab.ask("a")
    lab.set_host("h1", "DOWN", cause="ECC")
    assert why(lab, "a").message.startswith("it lost a host (ECC) ")


@pytest.mark.parametrize(
    ("dates", "asked", "told"),
    [
        ({"until": "1970-01-01T02:00:00Z"}, {}, "reservation launch keeps 1 host for project speech for another 2h"),
        (COMING, {}, "it would run into reservation launch of project speech, on 1 host in 1h"),
        (COMING, {"project": "speech", "tier": "reserved"}, "its reservation launch begins in 1h"),
    ],
)
def test_the_reservation_that_keeps_a_request_out_is_named(dates, asked, told):
    lab = Lab(location({"gpu": pool(2)}, reservations={"launch": {"project": "speech", "hosts": "h2", **dates}}))
    lab.ask("first")
    lab.ask("a", **asked)
    assert why(lab, "a").message.endswith(f"; {told}")
    assert ("RESERVED", "launch", "h2") in groups(why(lab, "a"))


def test_a_reservation_that_a_request_would_end_before_is_not_blamed():
    lab = Lab(location({"gpu": pool(1)}, reservations={"launch": {"project": "speech", "hosts": "h1", **COMING}}))
    lab.ask("first", max_run=60)
    lab.ask("a", max_run=60)
    assert "reservation" not in why(lab, "a").message
