"""What a run did, so that an idle one cannot pass as a good one."""

from collections import Counter
from datetime import datetime

from tests.chaos.faults import LONG
from tests.chaos.job_rules import is_end, job_events

_LEAST_GRANTS_A_MINUTE = 60
"""The workload asks for over 300."""
_LEAST_SUCCESSES_A_MINUTE = 6
"""Of 90 jobs."""
_DATES_TO_NOTICE = 5
"""A provisioner may own no location while its date is wrong, but hardly so often."""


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
    granted = _grants_by_a_right_clock(history.events)
    first = min((time for _, time in granted), default=None)
    by_minute = Counter(int((time - first) // 60) for _, time in granted)
    jobs = [event["data"] for _, event in job_events(history.events)]
    hosts = [event["data"] for event in history.events if event["type"] == "sliceq.host-changed.v1"]
    return {
        "commands acknowledged": len(history.acknowledged),
        "events": len(history.events),
        "grants": moves["ACTIVE", None],
        "grants in each minute": [by_minute[minute] for minute in range(max(by_minute, default=-1) + 1)],
        "share of 5 s spans with a grant in a location": _busy_share(granted),
        "preemptions": moves["SUSPENDING", "PREEMPTED"],
        "driver calls": sum(call.moment == "begin" for call in history.calls),
        "jobs": sum("from" not in data for data in jobs),
        "attempts that ran": len({(note.job, note.attempt) for note in history.notes if note.word == "begin"}),
        "outcomes": _tally(data.get("outcome", {}).get("status", "none") for data in jobs if is_end(data)),
        "clocks set back": sum(event["type"] == "sliceq.clock-set-back.v1" for event in history.events),
        "jobs that ran again": len({note.job for note in history.notes if note.attempt > 1}),
        "hosts out of service": _tally(data["cause"] for data in hosts if data["state"] != "UP" and "cause" in data),
    }


def _grants_by_a_right_clock(events):
    """The location and time of each, less those that a wrong date has put outside the run."""
    times = [event["time"] for event in events if "seq" in event["data"]]
    first, last = times[0], times[-1]
    return [
        (event["source"], datetime.fromisoformat(event["time"]).timestamp())
        for event in events
        if event["data"].get("to") == "ACTIVE" and first <= event["time"] <= last
    ]


def _busy_share(granted):
    spans = {(location, time // 5) for location, time in granted}
    locations, times = {location for location, _ in spans}, [time for _, time in spans]
    return round(len(spans) / len(locations) / (max(times) - min(times) + 1), 2) if spans else 0


def idleness(figures, minutes):
    if figures["grants"] < _LEAST_GRANTS_A_MINUTE * minutes:
        yield f"no progress: only {figures['grants']} grants in {minutes:.1f} minutes"
    if (successes := figures["outcomes"].get("SUCCEEDED", 0)) < _LEAST_SUCCESSES_A_MINUTE * minutes:
        yield f"no progress: only {successes} jobs succeeded in {minutes:.1f} minutes"
    if figures.get("faults by kind", {}).get("days ahead", 0) >= _DATES_TO_NOTICE and not figures["clocks set back"]:
        yield "no progress: no wrong date reached a location's log"
