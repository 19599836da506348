"""`--mail-type` as a request's `notify`."""

from collections.abc import Mapping, Sequence
from typing import Any

from sliceq.model.notify import Occasion
from sliceq_cli.slurm.reading.arguments import Options, listed
from sliceq_cli.slurm.reading.values import invalid

_OCCASIONS = {
    "begin": [Occasion.START],
    "requeue": [Occasion.PREEMPT],
    "all": [Occasion.START, Occasion.PREEMPT, Occasion.END],
    "none": [],
    **{word: [Occasion.END] for word in ("end", "fail", "time_limit", "invalid_depend")},
}
_WITH_NO_LIKE = ("time_limit_50", "time_limit_80", "time_limit_90", "array_tasks", "stage_out")


def occasions(options: Options) -> tuple[list[Occasion], list[str]]:
    """With the types that have no effect."""
    words = [word.lower() for word in listed(options, "mail-type")]
    if words and not any(word in _OCCASIONS or word in _WITH_NO_LIKE for word in words):
        raise invalid("mail-type")
    found = [] if "none" in words else [each for word in words for each in _OCCASIONS.get(word, ())]
    return [*dict.fromkeys(found)], [word.upper() for word in words if word not in _OCCASIONS]


def targets_among(offered: Sequence[Mapping[str, Any]]) -> list[str]:
    """The default ones for mail, or else the first."""
    mail = [each for each in offered if each["kind"] == "mail"]
    return [each["name"] for each in [each for each in mail if each.get("default")] or mail[:1]]
