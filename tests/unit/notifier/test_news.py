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
