import pytest

from sliceq.model.times import to_rfc3339
from tests.support.builders import location, pool
from tests.support.lab import Lab, refusal

QUEUES = {
    "gpu": {"hosts": "h[1-4],r1", "default": True, "priority": 10, "maxRunSeconds": 7200, "defaultRunSeconds": 3600},
    "debug": {"hosts": "h1,r1", "priority": 50, "maxRunSeconds": 1800, "maxHosts": 1, "perOwner": {"running": 2}},
    "smith": {"hosts": "h[5-6]", "priority": 100, "projects": ["smith"]},
    "preempt": {"tier": "spot", "noticeSeconds": 120},
    "closed": {"projects": []},
}
QOS = {"high": {"priority": 1}, "small": {"maxRunSeconds": 600, "perOwner": {"chips": {"gpu": 4}, "queued": 1}}}
WAITING = "WAITING_FOR_RESOURCES"


def fleet(queues=QUEUES, qos=QOS, **more):
    pools = {
        "gpu": pool(hosts=6, coresPerHost=64, memoryPerHost="512G"),
        "rtx": pool(chips=4, racks={"r": {"hosts": "r[1-2]"}}),
    }
    return location(pools, queues=queues, qos=qos, **more)


def fill(lab, hosts=4, **options):
    for number in range(1, hosts + 1):
        lab.ask(f"on-h{number}", hosts=f"h{number}", **options)


def test_a_request_that_names_no_queue_gets_the_default_with_its_hosts_and_its_limit():
    lab = Lab(fleet())
    fill(lab)
    lab.ask("a")
    assert (lab["a"].spec.queue, lab["a"].state) == ("gpu", WAITING)
    assert {(each.detail, each.host_ranges) for each in lab.why("a").groups} == {
        (None, "h[1-4]"),
        ("not in queue gpu", "h[5-6]"),
    }
    assert lab["on-h1"].ends_at == 3_600_000


@pytest.mark.parametrize(
    ("type_", "options", "code", "words"),
    [
        ("gpu-1", {"queue": "debug", "max_run": 1801}, 3, "queue debug allows at most 1800s (maxRunSeconds)"),
        ("gpu-16", {"queue": "DEBUG"}, 3, "queue debug allows at most 1 host (maxHosts), and this request needs 2"),
        ("gpu-1", {"qos": "small", "max_run": 601}, 3, "qos small allows at most 600s"),
        ("gpu-8", {"qos": "small"}, 3, "qos small allows at most 4 chips of gpu for each owner"),
        ("gpu-1", {"queue": "smith"}, 7, "queue smith is only for smith, and not for project vision"),
        ("gpu-1", {"queue": "closed"}, 7, "queue closed is closed to all"),
        ("gpu-1", {"queue": "nope"}, 3, "'nope' is unknown; use one of: gpu, debug"),
        ("gpu-1", {"qos": "nope"}, 3, "'nope' is unknown; use one of: high, small"),
        (
            "rtx-1",
            {"queue": "smith", "project": "smith"},
            3,
            "queue smith has no host of pool rtx; the queues that do: gpu",
        ),
    ],
)
def test_what_a_queue_or_a_qos_does_not_allow_is_refused_by_name(type_, options, code, words):
    found, message = refusal(Lab(fleet()).ask("a", type_, **options))
    assert found == code
    assert words in message


def test_with_no_default_a_request_must_name_a_queue_and_with_no_queues_it_must_not():
    assert "none is the default here; use one of: one" in refusal(Lab(fleet({"one": {}})).ask("a"))[1]
    assert "this location has none" in refusal(Lab().ask("a", queue="one"))[1]


def test_a_higher_queue_goes_first_and_takes_hosts_that_are_held_for_a_lower_one():
    lab = Lab(fleet())
    fill(lab)
    lab.ask("wide", "gpu-32")
    lab.ask("next", "gpu-8")
    lab.ask("debug", "gpu-8", queue="debug", project="speech")
    lab.ask("debug-too", "gpu-8", queue="debug", project="speech")
    assert [lab.why(id_).position for id_ in ("debug", "debug-too", "wide", "next")] == [1, 2, 3, 4]
    assert lab.why("wide").estimated_start.latest is None
    lab.at(10)
    for id_ in ("on-h2", "on-h3", "on-h4", "on-h1"):
        lab.do("release", id_)
    lab.do("release", "debug")
    assert lab.states("debug-too", "wide") == ["ACTIVE", WAITING]
    lab.do("release", "debug-too")
    assert lab.states("wide", "next") == ["ACTIVE", WAITING]


def test_queues_with_no_host_in_common_each_have_a_hold_and_those_that_overlap_share_one():
    lab = Lab(
        fleet({"a": {"hosts": "h[1-2]"}, "b": {"hosts": "h[2-3]"}, "c": {"hosts": "h[5-6]"}, "all": {"priority": 1}})
    )
    fill(lab, 6, queue="all")
    for queue in "abc":
        lab.ask(queue, "gpu-16", queue=queue)
    assert [lab[id_].hold is not None for id_ in "abc"] == [True, False, True]


def test_a_qos_ranks_requests_of_equal_queue_priority():
    lab = Lab(fleet({"one": {"hosts": "h1", "default": True}, "over": {"hosts": "h1", "priority": 1}}))
    for id_, options in {"runs": {}, "over": {"queue": "over"}, "plain": {}, "high": {"qos": "high"}}.items():
        lab.ask(id_, lasting=10, **options)
    lab.at(100)
    assert [lab.started(id_) for id_ in ("over", "high", "plain")] == [10, 20, 30]


def test_a_spot_queue_is_preempted_with_its_own_notice():
    lab = Lab(fleet())
    lab.ask("cheap", "gpu-48", queue="preempt", requeue=True)
    lab.ask("owner", "gpu-8", queue="smith", project="smith")
    assert (lab["cheap"].spec.tier, lab["cheap"].deadline) == ("spot", 120_000)
    lab.at(120)
    assert lab.states("cheap", "owner") == [WAITING, "ACTIVE"]
    assert "makes it spot" in refusal(lab.do("update", "cheap", tier="on-demand"))[1]


def test_a_queues_limit_for_each_owner_counts_over_pools_and_projects_and_holds_up_nobody_else():
    lab = Lab(fleet())
    lab.ask("one", "gpu-1", queue="debug", owner="ada")
    lab.ask("two", "rtx-1", queue="debug", owner="ada", project="speech")
    lab.ask("three", "gpu-1", queue="debug", owner="ada")
    lab.ask("bos", "gpu-1", queue="debug", owner="bo")
    lab.ask("elsewhere", "gpu-1", owner="ada")
    assert lab.states("three", "bos", "elsewhere") == [WAITING, "ACTIVE", "ACTIVE"]
    assert "owner ada has 2 running, and queue debug allows each owner 2" in lab.why("three").message
    lab.do("release", "two")
    assert lab["three"].state == "ACTIVE"


def test_an_owner_cannot_pass_the_limit_on_waiting_requests_by_moving_one():
    lab = Lab(fleet())
    fill(lab)
    lab.ask("one", "gpu-1", qos="small", owner="ada")
    lab.ask("two", "gpu-1", owner="ada")
    for events in (lab.ask("three", "gpu-1", qos="small", owner="ada"), lab.do("update", "two", qos="small")):
        assert "qos small lets each owner queue 1 requests" in refusal(events)[1]


def test_a_queues_cores_on_a_host_are_limited_for_all_of_its_work_together():
    lab = Lab(fleet({"gpu": {"default": True}, "cpu": {"hosts": "h1", "maxCoresPerHost": 16}}))
    for id_ in "ab":
        lab.ask(id_, "gpu-0", cores=12, queue="cpu")
    assert (lab["a"].state, lab.why("b").cause) == ("ACTIVE", "QUEUE_CORES")
    assert "(maxCoresPerHost)" in refusal(lab.ask("c", "gpu-0", cores=17, queue="cpu"))[1]


def test_a_queue_may_have_defaults_for_cores_and_memory():
    lab = Lab(fleet({"gpu": {"default": True, "defaultCoresPerChip": 2, "defaultMemoryPerCore": "4000M"}}))
    lab.ask("a", "gpu-2")
    lab.ask("b", "gpu-2", cores=10)
    lab.ask("c", "gpu-2", memory="1G")
    assert [(part.cores, part.memory_mib) for id_ in "abc" for part in lab[id_].placement] == [
        (4, 16_000),
        (10, 40_000),
        (4, 1024),
    ]


def test_an_alternative_may_be_another_queue_with_its_own_tier():
    lab = Lab(fleet())
    fill(lab)
    lab.ask("a", body={"scheduling": {"alternatives": [{"queue": "preempt"}]}})
    assert (lab["a"].spec.queue, lab["a"].tier, lab.hosts("a")) == ("preempt", "spot", ["h5"])


def test_an_operator_puts_a_request_ahead_of_every_other_in_its_tier():
    lab = Lab(fleet())
    fill(lab)
    lab.ask("held", "gpu-8", project="speech")
    lab.ask("debug", "gpu-8", queue="debug")
    for id_ in ("urgent", "more-urgent"):
        lab.ask(id_, "gpu-8")
        lab.do("update", id_, first=True)
    assert [lab.why(id_).position for id_ in ("more-urgent", "urgent", "debug", "held")] == [1, 2, 3, 4]
    lab.do("release", "on-h1")
    assert lab["more-urgent"].state == "ACTIVE"
    assert "has started" in refusal(lab.do("update", "more-urgent", first=True))[1]


def test_a_running_request_cannot_be_extended_past_its_queues_limit():
    lab = Lab(fleet())
    lab.ask("a")
    assert "the maximum of queue gpu" in refusal(lab.do("update", "a", extendBy="3601s"))[1]
    lab.do("update", "a", extendBy="9000s", force=True)
    assert lab["a"].ends_at == 12_600_000


def test_waiting_requests_follow_a_new_fleet_and_one_that_would_fail_them_is_refused():
    lab = Lab(fleet({}, {}))
    fill(lab, 6)
    lab.ask("plain")
    lab.ask("long", max_run=99_000)
    assert "queue gpu allows at most 7200s" in refusal(lab.apply(fleet()))[1]
    lab.apply(fleet(), force=True)
    assert lab["long"].state == "FAILED"
    lab.do("release", "on-h6")
    assert lab["plain"].state == WAITING
    lab.do("release", "on-h2")
    assert (lab["plain"].spec.queue, lab["plain"].ends_at) == ("gpu", 3_600_000)


def test_why_suggests_another_queue_or_the_projects_own_reservation():
    reservations = {"ours": {"project": "smith", "hosts": "h4", "until": to_rfc3339(10**9)}}
    lab = Lab(fleet(reservations=reservations))
    fill(lab, 3)
    lab.ask("a", project="smith")
    lab.ask("b")
    assert [each.update_flags for each in lab.why("a").suggestions][:2] == ["--reserved", "--queue smith"]
    assert [each.text for each in lab.why("b").suggestions if each.kind == "queue"] == ["in queue preempt, as spot"]
    lab.do("update", "a", tier="reserved")
    assert lab.hosts("a") == ["h4"]


def test_an_unknown_queue_is_answered_only_with_those_that_the_project_may_use():
    lab = Lab(fleet({"open": {}, "closed": {"projects": []}, "theirs": {"projects": ["smith"]}}))
    assert refusal(lab.ask("a", queue="opne"))[1].endswith("queue 'opne' is unknown; use one of: open")
