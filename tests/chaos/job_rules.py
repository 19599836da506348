"""Judges jobs by what they themselves wrote. Like the checker, it shares no code with the product."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime

_OVER = ("SUSPENDED", "FAILED", "DELETING")
_CLOCKS_DIFFER_SECONDS = 60
"""More than a provisioner's clock is ever set ahead."""


@dataclass
class _Attempt:
    chips: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """By host."""
    ends_at: str | None = None
    reasons: set[str] = field(default_factory=set)
    lost_a_host: bool = False
    ending: dict | None = None
    """The event that has its outcome."""


def job_events(events):
    """Each move of each job, with the job's id. The workload never uses one twice."""
    jobs = set()
    for event in events:
        if event["type"] == "sliceq.state-changed.v1":
            if "job" in event["data"].get("queuedResource", ()):
                jobs.add(event["subject"])
            if event["subject"] in jobs:
                yield event["subject"].rpartition("/")[2], event


def is_end(data):
    return data["to"] in _OVER and data.get("from") not in _OVER


def _attempts(events):
    jobs, attempts, running = {event["subject"]: job for job, event in job_events(events)}, {}, {}
    for event in events:
        data, job = event["data"], jobs.get(event.get("subject"))
        if event["type"] == "sliceq.host-changed.v1" and data["state"] == "DOWN":
            for attempt in running.values():
                attempt.lost_a_host |= data["host"] in attempt.chips
        elif job and event["type"] == "sliceq.state-changed.v1":
            if data["to"] == "PROVISIONING":
                chips = {member["host"]: tuple(member["chips"]) for member in data["placement"]}
                running[job] = attempts[job, data["attempt"]] = _Attempt(chips)
            if attempt := running.get(job):
                attempt.ends_at = data.get("endsAt", attempt.ends_at)
                attempt.reasons.add(data.get("reason"))
                if "outcome" in data:
                    running.pop(job).ending = event
    return attempts


def _by_jobs(history):
    return [note for note in history.notes if note.word not in ("full", "room")]


def one_user_of_a_chip(history):
    """Once another has begun on a chip, nothing more is heard from those before it. Nor is its lock ever taken."""
    users, overlaps = {}, {}
    for note in _by_jobs(history):
        attempt = note.job, note.attempt
        for chip in note.chips:
            last = users.get((note.host, chip), attempt)
            if note.word == "begin":
                users[note.host, chip] = attempt
            elif last != attempt:
                overlaps[f"two jobs used chip {chip} of {note.host} at once: {attempt} and {last}"] = None
        if note.word == "clash":
            overlaps[f"two jobs used chip {note.number} of {note.host} at once: {attempt} found it locked"] = None
    return list(overlaps)


def jobs_run_once_and_as_granted(history):
    attempts = _attempts(history.events)
    beginnings = Counter(note for note in history.notes if note.word == "begin")
    for note, times in beginnings.items():
        if attempts.get((note.job, note.attempt), _Attempt()).chips.get(note.host) != note.chips:
            yield f"attempt {note.attempt} of {note.job} ran on {note.host} {note.chips}, which no event granted"
        if times > 1:
            yield f"attempt {note.attempt} of {note.job} began {times} times on {note.host}"


def one_outcome_each(history):
    outcomes = Counter()
    for job, event in job_events(history.events):
        outcomes[job] += event["data"]["to"] in _OVER and "outcome" in event["data"]
    return [f"the job {job} has {count} outcomes" for job, count in outcomes.items() if count != 1]


def outcomes_are_true(history):
    """Those of attempts that were queued again too, so a job that succeeded cannot quietly run twice."""
    exits, on_a_full_disk, full = defaultdict(dict), set(), set()
    for note in history.notes:
        if note.word in ("full", "room"):
            (full.add if note.word == "full" else full.discard)(note.host)
            continue
        codes = exits[note.job, note.attempt]
        codes[note.host] = note.number if note.word == "exit" else codes.get(note.host)
        if note.host in full:
            on_a_full_disk.add((note.job, note.attempt))
    for key, attempt in _attempts(history.events).items():
        if attempt.ending and not _is_true(attempt, exits[key], key[0] in history.ended, key in on_a_full_disk):
            outcome = attempt.ending["data"]["outcome"]
            yield f"attempt {key[1]} of {key[0]} has the outcome {outcome}, but wrote the exit codes {exits[key]}"
    for job, event in job_events(history.events):
        data = event["data"]
        if data.get("from") != "SUSPENDING" and data.get("outcome", {}).get("status") in ("SUCCEEDED", "FAILED"):
            yield f"the job {job} has the outcome {data['outcome']}, but was not running"


def _is_true(attempt, exits, was_told_to_end, had_a_full_disk):
    """`exits` has each host on which it began, with None if it was killed there."""
    outcome = attempt.ending["data"]["outcome"]
    code = outcome.get("exitCode")
    if code is not None and exits.get(outcome.get("host")) != code:
        return False
    match outcome["status"]:
        case "SUCCEEDED":
            return exits == dict.fromkeys(attempt.chips, 0)
        case "FAILED":
            return bool(code)
        case "CANCELLED":
            return was_told_to_end
        case "PREEMPTED":
            return "PREEMPTED" in attempt.reasons
        case "TIMED_OUT":
            return attempt.ends_at is not None and _seconds_early(attempt) < _CLOCKS_DIFFER_SECONDS
        case "HOST_LOST":
            return attempt.lost_a_host or had_a_full_disk or exits.keys() < attempt.chips.keys()
    return False


def _seconds_early(attempt):
    return (datetime.fromisoformat(attempt.ends_at) - datetime.fromisoformat(attempt.ending["time"])).total_seconds()


JOB_RULES = (one_user_of_a_chip, jobs_run_once_and_as_granted, one_outcome_each, outcomes_are_true)
