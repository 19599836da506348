"""What is news, to whom. The events are the core's own."""

import json
from types import SimpleNamespace

import pytest

from sliceq import SliceqError
from sliceq.model.times import DAY
from sliceq.parsing.notify_targets import Targets
from sliceq_notifier.intake import Intake
from sliceq_notifier.store import Store
from sliceq_notifier.words import in_words
from tests.support.lab import Lab

ALL = ["start", "end", "preempt"]
SLACK = {"slack": {"url": "http://127.0.0.1/never-called"}}
TARGETS = Targets.model_validate(
    {"targets": {"usual": {**SLACK, "default": True}, "other": SLACK, "theirs": {**SLACK, "projects": "speech"}}}
)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "store"


def read(lab, store, now=0):
    """Goes on from the store's place."""
    start = store.places()[0].offset + 1 if store.places() else 0
    records = [SimpleNamespace(partition=0, offset=n, value=json.dumps(e).encode()) for n, e in enumerate(lab.events)]
    Intake(TARGETS, store).take(records[start:], now)


def owed(store, target="usual"):
    notices = []
    while each := store.next_owed(target, 0):
        notices.append(each.notice)
        store.settle(each)
    store.commit()
    return notices


def headlines(lab, file, target="usual"):
    store = Store(file)
    read(lab, store)
    found = [in_words(notice, None).headline.removeprefix("vision/") for notice in owed(store, target)]
    store.close()
    return found


def test_each_start_preemption_and_end_is_told_once_across_restarts(file):
    lab = Lab(hosts=1)
    lab.at(1)
    lab.ask("a", tier="spot", requeue=True, notify=ALL)
    lab.at(100)
    assert headlines(lab, file) == ["a has started"]
    lab.ask("unasked", lasting=50)
    lab.at(1000)
    assert headlines(lab, file) == ["a is being preempted", "a has started"]
    lab.do("delete", "a", force=True)
    lab.at(2000)
    assert headlines(lab, file) == ["a has ended: DELETED"]


def test_only_the_occasions_and_targets_that_were_chosen_and_are_the_projects_are_told(file):
    lab, store = Lab(hosts=1), Store(file)
    lab.at(1)
    lab.ask("first", lasting=60)
    lab.ask("a", max_run=30, notify="end", notify_to=["other", "theirs", "unknown"])
    lab.at(1000)
    read(lab, store)
    assert owed(store) == owed(store, "theirs") == []
    (end,) = owed(store, "other")
    assert (end.occasion, end.reason, end.hosts, end.ran_millis) == ("END", "RUN_TIME_OVER", ["h1"], 30_000)


def test_a_request_that_never_starts_still_ends(file):
    lab = Lab(hosts=1)
    lab.at(1)
    lab.ask("huge", "gpu-64", notify=ALL)
    assert headlines(lab, file) == ["huge has ended: UNSATISFIABLE"]


def test_an_array_is_told_of_as_one_with_a_summary_at_its_end(file):
    lab = Lab(hosts=1, driver={"kind": "agent"})
    lab.at(1)
    lab.ask("sweep", "gpu-4", array="0-19", max_run=10, notify=ALL, body={"job": {"command": ["sleep", "inf"]}})
    lab.do("release", "sweep-19")
    lab.at(30)
    assert headlines(lab, file) == ["sweep has started the first of its 20 tasks"]
    lab.at(5000)
    assert headlines(lab, file) == ["sweep has ended: 19 TIMED_OUT, 1 CANCELLED"]


def test_a_requeue_is_no_preemption(file):
    lab = Lab(hosts=1, driver={"kind": "agent"})
    lab.at(1)
    lab.ask("a", notify=ALL, body={"job": {"command": ["sleep", "inf"]}})
    lab.at(100)
    lab.do("requeue", "a")
    lab.at(200)
    assert headlines(lab, file) == ["a has started", "a has started"]


@pytest.mark.parametrize(
    ("notify", "told"),
    [
        ("end,fail", "cancelled doomed huge late lost ok"),
        ("fail", "huge late lost"),
        ("time-limit", "late"),
        ("invalid_depend", "doomed"),
    ],
)
def test_each_kind_of_end_is_told_only_to_those_who_asked_and_once(file, notify, told):
    lab, asked = Lab(driver={"kind": "agent"}), {"notify": notify, "body": {"job": {"command": ["work"]}}}
    lab.at(1)
    lab.ask("ok", lasting=5, **asked)
    lab.ask("late", max_run=10, **asked)
    lab.ask("doomed", after="late", **asked)
    for name, type_ in (("lost", "gpu-8"), ("cancelled", "gpu-8"), ("huge", "gpu-64")):
        lab.ask(name, type_, **asked)
    lab.at(2)
    lab.do("release", "cancelled")
    lab.set_host(*lab.hosts("lost"), "DOWN")
    lab.at(1000)
    assert sorted(line.split()[0] for line in headlines(lab, file)) == told.split()


def test_an_array_fails_if_any_task_does_and_its_tasks_are_told_of_only_if_asked(file):
    lab, job = Lab(driver={"kind": "agent"}), {"job": {"command": ["work"]}}
    lab.at(1)
    for name, notify in (("good", "fail"), ("bad", "fail"), ("each", "fail,array-tasks")):
        lab.ask(name, "gpu-1", array="0-2", lasting=50, notify=notify, body=job)
    for task in ("bad-0", "each-1"):
        lab.do("update", task, maxRunDuration="5s")
    lab.at(1000)
    assert sorted(headlines(lab, file)) == ["bad has ended: 2 SUCCEEDED, 1 TIMED_OUT", "each-1 has ended: TIMED_OUT"]


def test_a_requeue_is_told_whatever_its_cause_and_a_preemption_that_ends_it_is_none(file):
    lab = Lab(hosts=2)
    lab.at(1)
    lab.ask("again", tier="spot", requeue=True, notify="requeue")
    lab.ask("once", tier="spot", notify="requeue")
    lab.do("requeue", "again")
    lab.at(100)
    lab.ask("urgent", "gpu-16")
    lab.at(1000)
    assert headlines(lab, file) == ["again is queued again"] * 2


def test_warnings_follow_the_limit_as_it_changes_and_end_with_the_run(file):
    lab, store = Lab(), Store(file)

    def warned_by(seconds):
        lab.at(seconds)
        lab.do("update", "endless", priority=1)
        read(lab, store)
        Intake(TARGETS, store).warn(seconds * 1000)
        return sorted(in_words(notice, None).headline.removeprefix("vision/") for notice in owed(store))

    for name, options in (("a", {}), ("short", {"lasting": 40}), ("tasks", {"array": "0-1"})):
        lab.ask(name, "gpu-1", max_run=100, notify="time-limit-90,time-limit-50", **options)
    lab.ask("endless", "gpu-1", notify="time-limit-50")
    assert warned_by(49) == []
    assert warned_by(50) == ["a has used 50% of its run limit", "tasks has a task that has used 50% of its run limit"]
    lab.do("update", "a", extendBy="100s")
    assert (warned_by(179), warned_by(180), warned_by(199)) == ([], ["a has used 90% of its run limit"], [])


def test_a_log_that_is_read_afresh_repeats_no_news_and_old_news_is_none(file, tmp_path):
    lab, store, late = Lab(hosts=1), Store(file), Store(tmp_path / "late")
    lab.at(1)
    lab.ask("a", notify=ALL, lasting=500)
    lab.at(100)
    read(lab, store)
    store.start_afresh()
    lab.at(1000)
    read(lab, store)
    assert [notice.occasion for notice in owed(store)] == ["START", "END"]
    read(lab, late, now=4 * DAY)
    assert owed(late) == []


def test_a_second_notifier_cannot_share_a_store(file):
    Store(file).close()
    first = Store(file)
    with pytest.raises(SliceqError, match="another notifier"):
        Store(file)
    first.close()
