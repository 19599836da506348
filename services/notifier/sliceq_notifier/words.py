"""A notice for people to read."""

from typing import NamedTuple
from urllib.parse import urlencode

from sliceq.model.causes import with_cause
from sliceq.model.names import split_name
from sliceq.model.notify import PERCENT_OF_LIMIT, Occasion
from sliceq.model.times import SECOND, span, to_rfc3339
from sliceq.parsing import host_ranges
from sliceq_notifier.notices import Notice, Tally

_LONGEST_VALUE = 500


class Words(NamedTuple):
    headline: str
    lines: list[str]
    link: str | None


def in_words(notice: Notice, console_url: str | None) -> Words:
    name, outcome = split_name(notice.name), notice.outcome
    facts = {
        "Request": notice.name,
        "Owner": notice.owner,
        "At": to_rfc3339(notice.time),
        "Attempt": notice.attempt if notice.attempt != 1 else None,
        "Queue": notice.queue,
        "Hosts": host_ranges.compact(notice.hosts) if notice.hosts else None,
        "Waited": notice.waited_millis and span(notice.waited_millis / SECOND),
        "Ran for": notice.ran_millis and span(notice.ran_millis / SECOND),
        "Runs until": notice.ends_at,
        "Preempted by": notice.preemptor,
        "Must stop by": notice.deadline,
        "Exit code": outcome and outcome.exit_code,
        "Signal": outcome and outcome.signal,
        "Why": notice.error or (outcome and outcome.message),
        "Preemptions": notice.array and notice.occasion is Occasion.END and notice.array.preemptions,
        "First to fail": notice.array and ", ".join(notice.array.first_failures),
    }
    what = _of_an_array(notice.occasion, notice.array) if notice.array else _of_a_request(notice)
    query = urlencode({"name": notice.name})
    return Words(
        f"{name.project}/{name.id} {what}",
        [f"{label}: {_one_line(value)}" for label, value in facts.items() if value],
        console_url and f"{console_url.rstrip('/')}/#/request?{query}",
    )


def _of_a_request(notice: Notice) -> str:
    if notice.occasion is Occasion.START:
        return "has started"
    if notice.occasion is Occasion.PREEMPT:
        return "is being preempted"
    if notice.occasion is Occasion.REQUEUE:
        return "is queued again"
    if notice.occasion in PERCENT_OF_LIMIT:
        return f"has used {PERCENT_OF_LIMIT[notice.occasion]}% of its run limit"
    return (
        f"has ended: {notice.outcome.status if notice.outcome else _one_line(with_cause(notice.reason, notice.cause))}"
    )


def _of_an_array(occasion: Occasion, tally: Tally) -> str:
    if occasion is Occasion.START:
        return f"has started the first of its {tally.tasks:,} tasks"
    if occasion is Occasion.PREEMPT:
        return "has had a task preempted"
    if occasion is Occasion.REQUEUE:
        return "has had a task queued again"
    if occasion in PERCENT_OF_LIMIT:
        return f"has a task that has used {PERCENT_OF_LIMIT[occasion]}% of its run limit"
    counts = sorted(tally.ended.items(), key=lambda pair: -pair[1])
    return f"has ended: {', '.join(f'{count:,} {how}' for how, count in counts)}"


def _one_line(value: object) -> str:
    text = "".join(each if each.isprintable() else " " for each in str(value)[: _LONGEST_VALUE + 1])
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}…"
