import pytest

from sliceq.explain.shares import shares
from tests.support.builders import location, pool
from tests.support.lab import Lab

GROUPS = {"science": {"weight": 3, "quota": {"gpu": 16}}, "imaging": {"group": "science"}, "empty": {}}
PROJECTS = {"vision": {"group": "imaging", "shareBetweenOwners": True}, "speech": {"spotQuota": {"gpu": 4}}, "*": {}}


def rows(lab):
    (tree,) = shares(lab.location, lab.simulator.now)
    return tree, {"/".join([*each.above, each.name]): each for each in tree.shares}


@pytest.fixture
def lab():
    return Lab(location({"gpu": pool(1)}, groups=GROUPS, projects=PROJECTS))


def test_an_idle_tree_has_all_that_the_fleet_names(lab):
    tree, found = rows(lab)
    assert list(found) == ["empty", "science", "science/imaging", "science/imaging/vision", "speech"]
    assert (tree.next, found["science"].weight, found["science"].quota, found["speech"].spot_quota) == (None, 3, 16, 4)


def test_the_one_that_is_shown_as_next_is_the_one_that_starts(lab):
    lab.ask("a", owner="ann", max_run=3600)
    lab.ask("b", owner="ann", paused=True)
    lab.ask("e", project="other")
    lab.at(1800)
    lab.ask("c", owner="ann", tier="spot")
    lab.ask("d", owner="bob", tier="spot")
    tree, found = rows(lab)
    science, ann = found["science"], found["science/imaging/vision/ann"]
    assert [(each.name, each.position, each.waiting) for each in tree.shares[:2]] == [
        ("other", 1, 1),
        ("science", 2, 2),
    ]
    assert (science.held["on-demand"], science.charged, ann.next) == (8, 8, lab.name("c"))
    assert ann.recent_chip_hours["on-demand"] == pytest.approx(4)
    lab.at(3600)
    assert lab.location.resources[tree.next].state == "ACTIVE"


def test_past_use_keeps_a_share_in_the_tree(lab):
    lab.ask("a", project="other", max_run=3600)
    lab.ask("kept-waiting", max_run=1)
    lab.at(3600 + 7 * 86400)
    assert rows(lab)[1]["other"].recent_chip_hours["on-demand"] == pytest.approx(4, rel=0.02)


def test_a_request_that_waits_for_a_quota_is_not_next():
    lab = Lab(location({"gpu": pool(2)}, projects={"a": {"quota": {"gpu": 8}, "weight": 100}, "b": {}}))
    for id_, project in [("a1", "a"), ("b1", "b"), ("a2", "a"), ("b2", "b"), ("b3", "b")]:
        lab.ask(id_, project=project, max_run=3600 if id_ == "b1" else None)
    tree, found = rows(lab)
    assert (found["a"].waiting, found["a"].waiting_for_limits, found["a"].next) == (1, 1, None)
    lab.at(3600)
    assert lab.location.resources[tree.next].state == "ACTIVE"
    assert rows(lab)[0].next == lab.name("b3")


def test_the_use_that_is_shown_gives_the_order_in_its_own_tier():
    lab = Lab(location({"gpu": pool(3)}, projects={"a": {"weight": 2}, "b": {}, "c": {}}))
    lab.ask("on-demand", project="b")
    lab.ask("theirs", project="a")
    lab.ask("spot", "gpu-8", project="a", tier="spot")
    lab.ask("held", "gpu-24", project="c")
    lab.at(3600)
    for project in "ba":
        lab.ask(project, "gpu-16", project=project)
    tree, found = rows(lab)
    assert (tree.next_tier, [each.name for each in tree.shares]) == ("on-demand", ["c", "a", "b"])
    assert [found[name].use["on-demand"] for name in "ab"] == pytest.approx([4.07, 8.13], rel=0.01)
