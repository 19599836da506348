"""What `why` says of borrowing, alternatives, turns and the least run time."""

import pytest

from tests.support.builders import location, pool
from tests.support.lab import Lab


def with_quota(**terms):
    return Lab(location({"gpu": pool(4)}, projects={"vision": {"quota": {"gpu": 8}, **terms}}))


@pytest.mark.parametrize(
    ("terms", "ending"),
    [
        ({"spotQuota": {"gpu": 8}}, "; it cannot borrow, since project vision uses 8 of its spot quota of 8"),
        ({"perOwner": {"running": 2}}, "owner ada has 2 running, and its project allows each owner 2"),
    ],
)
def test_a_borrower_is_not_promised_idle_chips_that_a_limit_keeps_from_it(terms, ending):
    lab = with_quota(**terms)
    for id_ in ("own", "borrowed", "third"):
        lab.ask(id_, owner="ada", borrow=True)
    assert lab.why("third").message.endswith(ending)


def test_spot_is_not_advised_to_a_request_that_is_above_the_spot_quota_too():
    lab = with_quota(spotQuota={"gpu": 4})
    lab.ask("plain", "gpu-16")
    lab.ask("borrower", "gpu-16", borrow=True)
    assert lab["plain"].error.message.endswith("quota is 8; ask for less")
    assert lab["borrower"].error.message.endswith("quota is 8, and its project's whole spot quota is 4; ask for less")


def test_a_request_that_only_a_later_alternative_can_serve_says_so():
    lab = Lab(hosts=1)
    lab.ask("wide", "gpu-16", alternatives=[("gpu-8", 300)])
    assert lab.why("wide").message == "it can start only as its alternative gpu-8, which opens in 5m"


@pytest.mark.parametrize(
    ("settings", "options", "ending"),
    [
        ({"minRunSeconds": 600}, {"tier": "spot"}, "; first cannot be preempted for another 9m (minRunSeconds)"),
        ({"turnSeconds": 600}, {"resumable": True}, "; the turn of first ends in 9m"),
    ],
)
def test_it_says_when_the_work_in_the_way_can_be_preempted(settings, options, ending):
    lab = Lab(hosts=1, **settings)
    lab.ask("first", **options)
    lab.at(60)
    lab.ask("second")
    assert lab.why("second").message.endswith(ending)


def test_running_work_is_told_once_it_has_had_its_turn():
    lab = Lab(hosts=1, turnSeconds=600)
    lab.ask("long", resumable=True)
    assert "its turn" not in lab.why("long").message
    lab.at(600)
    assert "it has had its turn" in lab.why("long").message
