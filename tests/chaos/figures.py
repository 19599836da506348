"""What a run did, so that an idle one cannot pass as a good one."""

from collections import Counter
from datetime import datetime

from tests.chaos.faults import LONG
from tests.chaos.job_rules import is_end, job_events

_LEAST_GRANTS_A_MINUTE = 60
"""The workload asks for over 300."""
_LEAST_SUCCESSES_A_MINUTE = 6
"""Of 90 jobs."""


def _tally(names):
    return dict(sorted(Counter(names).items()))


def of_faults(injection):
    faults = [each.fault for each in injection.felt]
    return {
        "faults": len(faults),
        "faults by kind": _tally(fault.kind for fault in faults),
        "faults by kind and part": _tally(fault.label for fault in faults),
        f"faults of {LONG[0]} s or more": _tally(fault.kind for fault in faults if fault.seconds >= LONG[0]),
        "faults by stage": dict(Counter(each.stage for each in injection.felt)),
        "tried, but not felt or counted": injection.unfelt,
    }


def of_work(history):
    moves = Counter((event["data"].get("to"), event["data"].get("reason")) for event in history.events)
    granted = [datetime.fromisoformat(e["time"]) for e in history.events if e["data"].get("to") == "ACTIVE"]
    first = min(granted, default=None)
    by_minute = Counter(int((each - first).total_seconds() // 60) for each in granted)
    jobs = [event["data"] for _, event in job_events(history.events)]
    hosts = [event["data"] for event in history.events if event["type"] == "sliceq.host-changed.v1"]
    return {
        "commands acknowledged": len(history.acknowledged),
        "events": len(history.events),
        "grants": moves["ACTIVE", None],
        "grants in each minute": [by_minute[minute] for minute in range(max(by_minute, default=-1) + 1)],
        "share of 5 s spans with a grant in a location": _busy_share(history.events),
        "preemptions": moves["SUSPENDING", "PREEMPTED"],
        "driver calls": sum(call.moment == "begin" for call in history.calls),
        "jobs": sum(data["to"] == "CREATING" for data in jobs),
        "attempts that ran": len({(note.job, note.attempt) for note in history.notes if note.word == "begin"}),
        "outcomes": _tally(data.get("outcome", {}).get("status", "none") for data in jobs if is_end(data)),
        "hosts out of service": _tally(data["cause"] for data in hosts if data["state"] != "UP" and "cause" in data),
    }


def _busy_share(events):
    spans = {
        (event["source"], datetime.fromisoformat(event["time"]).timestamp() // 5)
        for event in events
        if event["data"].get("to") == "ACTIVE"
    }
    locations, times = {location for location, _ in spans}, [time for _, time in spans]
    return round(len(spans) / len(locations) / (max(times) - min(times) + 1), 2) if spans else 0


def idleness(figures, minutes, minutes_with_agents):
    if figures["grants"] < _LEAST_GRANTS_A_MINUTE * minutes:
        yield f"no progress: only {figures['grants']} grants in {minutes:.1f} minutes"
    if (successes := figures["outcomes"].get("SUCCEEDED", 0)) < _LEAST_SUCCESSES_A_MINUTE * minutes_with_agents:
        yield f"no progress: only {successes} jobs succeeded in {minutes_with_agents:.1f} minutes"
