"""Jobs, outcomes and arrays in words, from the API's JSON."""

import shlex
import signal
from collections import Counter

from sliceq.client import Json
from sliceq.model.jobs import OutcomeStatus
from sliceq.model.status import Status
from sliceq.model.times import span

_FAILED = 1
_SIGNAL_NAMES = {each.value: each.name for each in signal.Signals}


def duration_words(text: str) -> str:
    """Of the API's `5400s`."""
    return span(float(text.removesuffix("s")))


def command_words(job: Json) -> str:
    return shlex.join(job["command"]) if job.get("command") else f"(a script) {shlex.join(job.get('arguments') or [])}"


def exit_words(outcome: Json) -> str | None:
    """Such as `exit code 3`. None for a clean exit, and for a job that never ran."""
    code, number = outcome.get("exitCode"), outcome.get("signal")
    return f"exit code {code}" if code else _SIGNAL_NAMES.get(number, f"signal {number}") if number else None


def outcome_words(outcome: Json | None) -> str | None:
    if outcome is None:
        return None
    host, message = outcome.get("host"), outcome.get("message")
    is_at_fault = host and outcome["status"] != OutcomeStatus.SUCCEEDED
    words = ", ".join(filter(None, (outcome["status"], exit_words(outcome))))
    return words + (f" on {host}" if is_at_fault else "") + (f": {message}" if message else "")


def counts_words(tasks: Json) -> str:
    """Such as `20 RUNNING, 5 SUCCEEDED`. Of another project's tasks, it is not told how they ended."""
    counts = Counter[str]({status: tasks["statuses"].get(status, 0) for status in Status})
    counts["ended"] = sum(tasks["states"].values()) - counts.total()
    return ", ".join(f"{count:,} {word}" for word, count in counts.items() if count > 0)


def exit_status(outcome: Json | None) -> int:
    """As the job's own, or 1 if it never ran or sliceq ended it."""
    if outcome is None or outcome["status"] not in (OutcomeStatus.SUCCEEDED, OutcomeStatus.FAILED):
        return _FAILED
    if outcome["status"] == OutcomeStatus.SUCCEEDED:
        return 0
    return int(outcome.get("exitCode") or (128 + outcome["signal"] if outcome.get("signal") else _FAILED))
