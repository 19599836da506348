"""Who goes first between groups, projects and owners, and the limits on each."""

import pytest

from sliceq.core.policy.lineup import Lineup
from sliceq.core.state.usage import recent_use
from sliceq.model.shares import Usage
from sliceq.parsing.documents import Invalid
from tests.support.builders import location, pool, verb
from tests.support.lab import Lab, refusal

WAITING = "WAITING_FOR_RESOURCES"
WEIGHTS = {"projects": {"a": {"weight": 3}, "b": {}}}
GROUPS = {
    "groups": {"big": {"weight": 3}, "inner": {"group": "big"}, "small": {}},
    "projects": {"a": {"group": "inner"}, "idle": {"group": "big", "weight": 9}, "b": {"group": "small", "weight": 50}},
}
OWNERS = {"projects": {"*": {"shareBetweenOwners": True}}}


def lab_with(hosts=1, **settings):
    return Lab(location({"gpu": pool(hosts)}, **settings))


def share_of_the_first(lab, askers, seconds, **options):
    """Each always has whole-pool work waiting."""
    for number in range(60):
        for who, asker in enumerate(askers):
            lab.ask(f"{who}-{number}", lasting=seconds, **asker, **options)
    lab.at(60 * seconds - 1)
    return sum(lab.started(f"0-{number}") is not None for number in range(60) if f"0-{number}" in lab) / 60


@pytest.mark.parametrize("tier", ["on-demand", "spot"])
@pytest.mark.parametrize("seconds", [100, 7200])
@pytest.mark.parametrize("fleet", [WEIGHTS, GROUPS])
def test_weights_of_three_and_one_get_three_quarters_and_one_of_the_chip_time(fleet, seconds, tier):
    lab = lab_with(recordRetentionSeconds=10**7, **fleet)
    assert share_of_the_first(lab, [{"project": "a"}, {"project": "b"}], seconds, tier=tier) == pytest.approx(
        0.75, abs=0.05
    )


@pytest.mark.parametrize(("fleet", "share"), [(OWNERS, 0.5), ({}, 0.75)])
def test_a_projects_owners_take_fair_turns_before_priority_counts_if_it_asks(fleet, share):
    """Otherwise the lower priority goes once in four."""
    askers = [{"owner": "ada", "priority": 9}, {"owner": "bo"}]
    assert share_of_the_first(lab_with(**fleet), askers, 100, tier="spot") == pytest.approx(share, abs=0.05)


@pytest.mark.parametrize("type_", ["gpu-1", "gpu-5", "gpu-8"])
@pytest.mark.parametrize("arrival", [1, 150, 250, 350])
def test_a_thousand_tasks_delay_a_teammates_job_by_one_tasks_length_at_most(type_, arrival):
    lab = lab_with(**OWNERS)
    lab.ask("sweep", type_, owner="ada", array="1-1000", lasting=100)
    lab.at(arrival)
    lab.ask("one", type_, owner="bo")
    lab.at(arrival + 100)
    assert lab["one"].state == "ACTIVE"


def test_a_hold_gives_way_to_teammates_only_so_often():
    lab = lab_with(2, **OWNERS)
    lab.ask("notebook", "gpu-8", owner="ada")
    lab.ask("0", owner="guest-0", lasting=10)
    lab.ask("large", owner="ada")
    for number in range(1, 9):
        lab.ask(str(number), owner=f"guest-{number}", lasting=10)
        lab.at(10 * number)
    assert lab["large"].state == "ACTIVE"


@pytest.mark.parametrize(("half_life", "first"), [(604800, "b"), (10, "a"), (0, "a")])
def test_past_use_counts_until_it_has_faded(half_life, first):
    lab = lab_with(usageHalfLifeSeconds=half_life)
    lab.ask("past", project="a", tier="spot", lasting=1000)
    lab.ask("other", project="c", tier="spot", lasting=1000)
    lab.at(1500)
    for project in "ab":
        lab.ask(project, project=project, tier="spot")
    lab.at(2000)
    assert lab[first].state == "ACTIVE"


def test_use_halves_in_a_half_life_and_steady_use_levels_off():
    assert recent_use(Usage(1000, 0, 0), 6400, 6400) == 500
    assert recent_use(Usage(0, 2, 0), 6400, 10**9) == pytest.approx(2 * 6400 / 0.693, rel=0.01)


def test_the_place_that_why_gives_in_a_tree_is_the_one_at_which_it_starts():
    lab = lab_with(
        16, **{**GROUPS, "projects": {**GROUPS["projects"], "b": {"group": "small", "shareBetweenOwners": True}}}
    )
    for host in range(1, 17):
        lab.set_host(f"h{host}", "DOWN")
    for number, (project, owner) in enumerate(
        [("a", None), ("b", "ada"), ("b", "ada"), ("idle", None), ("b", "bo")] * 3
    ):
        lab.ask(f"r{number}", project=project, owner=owner, tier="spot")
    order = list(Lineup(lab.location, lab.location.pools["gpu"], 0).positions())
    assert [lab.why(name.rpartition("/")[2]).position for name in order] == list(range(1, 16))
    events = [event for host in range(1, 17) for event in lab.set_host(f"h{host}", "UP")]
    assert [event["subject"] for event in events if event["data"].get("to") == "ACTIVE"] == order


LIMITED = {
    "GROUP_QUOTA": ({"group": "g"}, "on-demand", "group g uses 8 of its quota of 8"),
    "PROJECT_QUOTA": ({"quota": {"gpu": 8}}, "on-demand", "project vision uses 8 of its quota of 8"),
    "SPOT_QUOTA": ({"spotQuota": {"gpu": 8}}, "spot", "uses 8 of its spot quota of 8"),
    "OWNER_CHIPS": (
        {"perOwner": {"chips": {"gpu": 8}}},
        "spot",
        "owner ada has 8, and its project allows each owner 8",
    ),
    "OWNER_RUNNING": ({"perOwner": {"running": 1}}, "on-demand", "owner ada has 1 running"),
}


@pytest.mark.parametrize("cause", LIMITED)
def test_a_request_past_a_limit_waits_for_it_by_name_holds_nothing_and_delays_nobody(cause):
    terms, tier, words = LIMITED[cause]
    lab = lab_with(2, groups={"g": {"quota": {"gpu": 8}}}, projects={"vision": terms, "*": {}})
    for id_ in ("first", "second"):
        lab.ask(id_, owner="ada", tier=tier, lasting=100)
    view = lab.why("second")
    assert (view.reason, view.cause, view.hold, [each.name for each in view.blockers]) == (
        "QUOTA",
        cause,
        None,
        [lab.name("first")],
    )
    assert words in view.message
    lab.ask("other", tier=tier, **({"owner": "bo"} if cause.startswith("OWNER") else {"project": "other"}))
    lab.at(100)
    assert (lab.started("other"), lab.started("second")) == (0, 100)


def test_an_owners_running_requests_count_over_all_pools():
    pools = {"gpu": pool(1), "tpu": pool(racks={"t": {"hosts": "t1"}})}
    lab = Lab(location(pools, projects={"vision": {"perOwner": {"running": 1}}}))
    lab.ask("a", lasting=10)
    lab.ask("b", "tpu-8")
    lab.at(10)
    assert lab.started("b") == 10


def test_small_requests_of_a_sibling_project_do_not_keep_a_groups_quota_from_a_large_one_for_ever():
    lab = lab_with(4, groups={"g": {"quota": {"gpu": 8}}}, projects={"a": {"group": "g"}, "b": {"group": "g"}})
    lab.ask("first", "gpu-4", project="a", lasting=50)
    lab.ask("large", project="b")
    lab.ask("stream", "gpu-4", project="a", array="1-50", lasting=100)
    lab.at(200)
    assert lab["large"].state == "ACTIVE"


def test_what_no_limit_could_ever_allow_fails_and_too_much_is_refused():
    terms = {"group": "g", "maxPriority": 5, "perOwner": {"queued": 2}}
    lab = lab_with(4, groups={"g": {"quota": {"gpu": 8}}}, projects={"vision": terms})
    lab.ask("huge", "gpu-16")
    assert "the whole quota of group g is 8" in lab["huge"].error.message
    assert refusal(lab.ask("urgent", priority=6))[0] == 7
    assert refusal(lab.ask("three", array="1-3", owner="ada"))[0] == 8
    for id_ in "abc":
        lab.ask(id_, owner="ada")
    assert refusal(lab.ask("d", owner="ada"))[0] == 8
    lab.ask("e", owner="bo")
    assert lab["e"].state == WAITING


def test_under_owners_only_a_teammates_release_is_refused_and_an_admins_is_not():
    lab = lab_with(projects={"vision": {"ownersOnly": True}})
    lab.ask("a", owner="ada")
    assert refusal(lab.send({**verb("release", "a"), "owner": "bo"}))[0] == 7
    lab.send({**verb("release", "a"), "owner": "bo", "asAdmin": True})
    lab.send({**verb("delete", "a"), "owner": "ada"})
    assert "a" not in lab


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"groups": {"a": {"group": "b"}, "b": {"group": "a"}}}, r"groups\.a\.group: makes a cycle: a in b in a"),
        ({"groups": {"a": {"group": "sceince"}, "science": {}}}, "there is no group sceince; did you mean"),
        ({"projects": {"p": {"group": "g"}}}, r"projects\.p\.group: there is no group g"),
        ({"groups": {f"g{n}": {"group": f"g{n + 1}"} if n < 8 else {} for n in range(9)}}, "limit of 8 groups deep"),
        ({"projects": {"p": {"perOwner": {"chips": {"tpu": 1}}}}}, r"perOwner\.chips\.tpu: no such pool"),
        (
            {"maintenance": {"w": {"hosts": "h1", "from": "2027-01-02T00:00:00Z", "until": "2027-01-01T00:00:00Z"}}},
            r"maintenance\.w\.until: must be later",
        ),
        (
            {"maintenance": {"w": {"hosts": "h9", "from": "2027-01-01T00:00:00Z", "until": "2027-01-02T00:00:00Z"}}},
            "host h9 is in no rack",
        ),
    ],
)
def test_a_bad_tree_or_window_is_refused_by_name(settings, words):
    with pytest.raises(Invalid, match=words):
        lab_with(**settings)


def test_a_project_that_moves_to_another_group_takes_its_running_work_along():
    lab = lab_with(groups={"x": {}, "y": {}}, projects={"vision": {"group": "x"}, "other": {}})
    lab.ask("a")
    lab.ask("kept-waiting", project="other")
    lab.at(10)
    lab.apply(location({"gpu": pool(1)}, groups={"x": {}, "y": {}}, projects={"vision": {"group": "y"}, "other": {}}))
    usage = {id_.rpartition("/")[2]: (each.chip_millis, each.held) for id_, each in lab.location.usage.items()}
    assert usage == {"x": (80_000, 0), "y": (0, 8), "vision": (80_000, 8)}


ONE_GROUP = {"groups": {"all": {}}, "projects": {"a": {"group": "all", "weight": 3}, "b": {"group": "all"}}}


@pytest.mark.parametrize(
    ("fleet", "key", "share"),
    [(WEIGHTS, "project", 0.75), (GROUPS, "project", 0.75), (ONE_GROUP, "project", 0.75), (OWNERS, "owner", 0.5)],
)
def test_an_older_backlog_of_long_work_gets_no_more_than_its_share(fleet, key, share):
    lab = lab_with(**fleet)
    lab.ask("long", array="1-20", lasting=500, **{key: "b"})
    lab.ask("short", array="1-100", lasting=100, **{key: "a"})
    lab.at(9999)
    started = sum(each.attempt for name, each in lab.location.resources.items() if "/short-" in name)
    assert started / 100 == pytest.approx(share, abs=0.051)


def test_an_owners_spot_stream_does_not_keep_their_chips_from_their_wide_on_demand_request():
    lab = lab_with(4, projects={"vision": {"perOwner": {"chips": {"gpu": 16}}}})
    lab.ask("first", tier="spot", lasting=50)
    lab.ask("wide", "gpu-16")
    lab.ask("stream", tier="spot", array="1-50", lasting=100)
    lab.at(200)
    assert lab["wide"].state == "ACTIVE"
