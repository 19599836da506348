"""The judge of `make chaos` passes a sound history, and fails each kind of unsound one."""

import copy
import subprocess
import sys
from datetime import datetime, timedelta

import pytest

from sliceq.api.views import resource_view
from tests.chaos.checker import violations
from tests.chaos.history import Call, History
from tests.support.lab import Lab


@pytest.fixture
def history():
    lab = Lab(hosts=1)
    lab.ask("a", request_id="1")
    lab.ask("b", request_id="2")
    lab.do("release", "a", request_id="3")
    steps = [("start", "a"), ("stop", "a"), ("start", "b")]
    calls = [Call(moment, action, lab[id_].uid, 1, "h1", (0,)) for action, id_ in steps for moment in ("begin", "end")]
    shown = [resource_view(each).model_dump(mode="json") for each in lab.location.resources.values()]
    events = copy.deepcopy(lab.events)
    return History({"1", "2", "3", "lost"}, {"1", "2", "3"}, events, calls, {"status": shown}, [], set())


def event(history, id_, state):
    return next(e for e in history.events if e["subject"].endswith(id_) and e["data"].get("to") == state)["data"]


def keep_the_chips(history):
    history.events[:] = [e for e in history.events if e["data"].get("to") != "SUSPENDED"]
    for seq, each in enumerate(history.events, 1):
        each["data"]["seq"] = seq


@pytest.mark.parametrize(
    ("harm", "words"),
    [
        (lambda h: h.acknowledged.add("lost"), "lost has 0 answers"),
        (lambda h: h.events[-1]["data"].update(requestId="1"), "1 has 2 answers"),
        (lambda h: h.events.insert(2, h.events[2]), "seq rises"),
        (lambda h: event(h, "/a", "ACCEPTED").update(to="ACTIVE"), "legal transitions"),
        (keep_the_chips, "two holders"),
        (lambda h: h.calls.append(h.calls[-2]._replace(attempt=2)), "no committed event"),
        (lambda h: h.calls.pop(3), "before it had stopped"),
        (lambda h: h.calls.append(h.calls[2]), "after it had gone to"),
        (lambda h: h.replicas["status"][1].update(state="PROVISIONING"), "status shows"),
        (lambda h: h.replicas["status"].pop(), "as None"),
        (lambda h: event(h, "/a", "SUSPENDING").update(reason="HEARTBEAT_LOST"), "our own outage"),
        (lambda h: event(h, "/a", "SUSPENDING").update(reason="HOST_LOST"), "our own outage"),
    ],
)
def test_each_rule_can_fail(history, harm, words):
    assert violations(history) == []
    harm(history)
    assert any(words in violation for violation in violations(history))


@pytest.mark.parametrize(
    ("type_", "seconds", "words"),
    [("clock-set-back", 31, None), ("clock-set-back", 30, "was not over 30s ahead"), ("other", 31, "time never falls")],
)
def test_time_falls_only_where_a_clock_was_far_ahead_and_the_log_says_so(history, type_, seconds, words):
    last = history.events[-1]
    time = datetime.fromisoformat(last["time"]) - timedelta(seconds=seconds)
    fall = {"type": f"sliceq.{type_}.v1", "time": time.isoformat(), "data": {"seq": last["data"]["seq"] + 1}}
    history.events.append({**last, **fall})
    assert [words in each for each in violations(history)] == ([True] if words else [])


def test_a_location_may_not_stay_ahead(history):
    last = datetime.fromisoformat(history.events[-1]["time"])
    assert violations(history._replace(read_at=last)) == []
    (found,) = violations(history._replace(read_at=last - timedelta(days=2)))
    assert "still ahead" in found


def test_it_shares_no_code_with_the_product():
    script = "import sys, tests.chaos.checker, tests.chaos.history; sys.exit('sliceq' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
