import itertools
import json

import msgspec
import pytest
import yaml

from sliceq.explain.reasons import standings
from sliceq.model.errors import Refused
from sliceq_cli.stack import demo_script
from sliceq_status.console import fleet_map, listing, usage
from sliceq_status.console.board import Board
from sliceq_status.console.listing import Filters, Search
from tests.support.builders import LOCATION, location, pool
from tests.support.lab import Lab


def board_of(lab, known=None):
    state, now = lab.location, lab.simulator.now
    known = standings(state, now) if known is None else known
    return Board(state.seq, now, state.fleet, list(state.resources.values()), dict(state.hosts), known, {})


def ids(board, **filters):
    return [row["name"].rpartition("/")[2] for row in listing.requests(board, Filters(**filters))["rows"]]


@pytest.fixture
def lab():
    """Of four hosts, h1 and half of h2 are in use, h4 is down, and `big` has a hold on the three that are up."""
    projects = {"vision": {"quota": {"gpu": 32}}, "speech": {"quota": {"gpu": 4}}, "idle": {"quota": {"gpu": 8}}}
    lab = Lab(location({"gpu": pool()}, projects=projects))
    lab.set_host("h4", "DOWN", reason="ECC")
    lab.ask("train", max_run=100, metadata={"key": "secret"}, labels={"secret": "secret"})
    lab.at(1)
    lab.ask("Tune", "gpu-4", project="speech", max_run=100)
    lab.ask("big", "gpu-24")
    lab.ask("more", "gpu-2", project="speech", nodes=2)
    lab.ask("never", "gpu-800")
    return lab


def test_the_queue_lists_who_waits_in_turn_and_then_who_runs(lab):
    page = listing.requests(board_of(lab), Filters())
    assert [(row["position"], row["reason"], row["size"], row["hosts"]) for row in page["rows"]] == [
        (1, "CAPACITY", "gpu-24", "h[1-3]"),
        (2, "QUOTA", "2 \N{MULTIPLICATION SIGN} gpu-2", ""),
        (None, None, "gpu-4", "h2"),
        (None, None, "gpu-8", "h1"),
    ]
    assert page["counts"] == {"current": 4, "all": 5, "waiting": 2, "running": 2, "finished": 1}


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({"show": "finished"}, ["never"]),
        ({"project": "speech"}, ["more", "Tune"]),
        ({"reason": "QUOTA"}, ["more"]),
        ({"tier": "spot"}, []),
        ({"pool": "other"}, []),
        ({"q": " tUNE  speech"}, ["Tune"]),
        ({"q": "h1"}, ["big", "train"]),
        ({"q": "projects/vision/locations/lab/queuedResources/big"}, ["big"]),
        ({"q": "secret"}, []),
        ({"sort": "-chips", "project": "vision", "show": "all"}, ["never", "big", "train"]),
        ({"sort": "-age", "show": "running"}, ["train", "Tune"]),
    ],
)
def test_filters_search_and_sorting(lab, filters, expected):
    assert ids(board_of(lab), **filters) == expected


def test_pages_cover_the_list_once_and_one_past_the_end_is_the_last():
    lab = Lab(hosts=1)
    for n in range(61):
        lab.ask(f"r{n}")
    board = board_of(lab)
    assert ids(board, show="waiting") + ids(board, show="waiting", page=2) == [f"r{n}" for n in range(1, 61)]
    assert ids(board, page=9) == ids(board, page=2)


def test_an_old_standing_is_not_shown_for_a_request_that_has_started(lab):
    old = standings(lab.location, lab.simulator.now)
    lab.at(102)
    row = listing.request(board_of(lab, old), lab.name("big"))
    assert (row["state"], row["reason"], row["position"]) == ("ACTIVE", None, None)


def test_no_list_has_a_requests_metadata_labels_or_error(lab):
    board = board_of(lab)
    views = [listing.requests(board, Filters(show="all")), fleet_map.pool_map(board, "gpu")]
    text = msgspec.json.encode([*views, fleet_map.host(board, "h1")]).decode()
    assert "never" in text
    assert "secret" not in text
    assert lab["never"].error.message not in text


def test_each_chip_is_used_free_or_out_of_service(lab):
    lab.set_host("h2", "DRAINING")
    (totals,) = usage.summary(board_of(lab))["pools"]
    assert (totals["used"]["on-demand"], totals["free"], totals["unavailable"], totals["waiting"]) == (12, 8, 12, 2)


def test_a_hold_counts_against_quota(lab):
    rows = usage.projects(board_of(lab), Search())["rows"]
    assert [(r["project"], r["held"]["on-demand"], r["charged"], r["quota"], r["waitingChips"]) for r in rows] == [
        ("vision", 8, 32, 32, 24),
        ("speech", 4, 4, 4, 4),
        ("idle", 0, 0, 8, 0),
    ]


def test_the_map_shows_holders_holds_and_host_states(lab):
    view = fleet_map.pool_map(board_of(lab), "gpu")
    looks = [view["looks"][number] for number in view["blocks"][0]["racks"][0]["looks"]]
    assert [(look["state"], look["kept"], [tuple(share.values()) for share in look["shares"]]) for look in looks] == [
        ("UP", True, [("vision", "on-demand", 8)]),
        ("UP", True, [("speech", "on-demand", 4)]),
        ("UP", True, []),
        ("DOWN", False, []),
    ]
    assert [(group["hosts"], group["reason"]) for group in view["outOfService"]] == [("h4", "ECC")]
    with pytest.raises(Refused, match="no host 'h9'"):
        fleet_map.host(board_of(lab), "h9")


def test_a_reservation_shows_only_between_its_dates():
    dates = {"from": "1970-01-01T00:01:00Z", "until": "1970-01-01T00:02:00Z"}
    lab, seen = Lab(location(reservations={"launch": {"project": "vision", "hosts": "h1", **dates}})), []
    for seconds in (59, 60, 120):
        lab.at(seconds)
        seen.append(fleet_map.host(board_of(lab), "h1")["reservations"])
    assert seen == [{}, {"launch": "vision"}, {}]


@pytest.mark.parametrize("n", [1, 2])
def test_each_round_of_the_kept_demo_shows_preemption_backfill_and_a_relaxing_constraint(n):
    lab = Lab(yaml.safe_load(demo_script.FLEET.read_text())["locations"][demo_script.LOCATION])
    for cue in itertools.takewhile(lambda cue: cue.at < n * demo_script.ROUND_SECONDS, demo_script.cues()):
        lab.at(cue.at)
        lab.send(json.loads(json.dumps(cue.command).replace(demo_script.LOCATION, LOCATION)))

    def first(id_, key, value):
        return next(e for e in lab.events if e["subject"].endswith(f"/{id_}") and e["data"].get(key) == value)

    def start(id_):
        event = first(f"{id_}-{n}", "to", "PROVISIONING")
        return event["time"], {member["host"] for member in event["data"]["placement"]}

    victim = first(f"sweep-{n}a", "to", "PROVISIONING")
    assert first(f"sweep-{n}a", "reason", "PREEMPTED")["time"] < start("eval")[0]
    assert {member["host"] for member in victim["data"]["placement"]} == start("eval")[1]
    assert first(f"big-run-{n}", "to", "ACCEPTED")["time"] < start("smoke-test")[0] < start("big-run")[0]
    assert start("smoke-test")[1] < start("big-run")[1]
    assert start("grasp")[1] == {"amp3", "amp6"}
    assert not [event for event in lab.events if event["type"] == "sliceq.refused.v1"]
