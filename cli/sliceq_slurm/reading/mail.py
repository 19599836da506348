"""`--mail-type` as a request's `notify`."""

from collections.abc import Mapping, Sequence
from typing import Any

from sliceq.model.notify import Occasion
from sliceq_slurm.reading.arguments import Options, listed
from sliceq_slurm.reading.values import invalid

_OCCASIONS: dict[str, list[Occasion]] = {
    **{each.lower(): [each] for each in Occasion if each not in (Occasion.START, Occasion.PREEMPT)},
    "begin": [Occasion.START],
    "all": [Occasion.START, Occasion.END, Occasion.FAIL, Occasion.INVALID_DEPEND, Occasion.REQUEUE],
    "none": [],
    "stage_out": [],  # there are no burst buffers, so it never happens
}


def occasions(options: Options) -> tuple[list[Occasion], list[str]]:
    """With the words that are no type. Slurm passes over those, unless there is no other."""
    words = [word.lower() for word in listed(options, "mail-type")]
    if words and not any(word in _OCCASIONS for word in words):
        raise invalid("mail-type")
    found = [] if "none" in words else [each for word in words for each in _OCCASIONS.get(word, ())]
    return [*dict.fromkeys(found)], [word.upper() for word in words if word not in _OCCASIONS]


def targets_among(offered: Sequence[Mapping[str, Any]]) -> list[str]:
    """The default ones for mail, or else the first."""
    mail = [each for each in offered if each["kind"] == "mail"]
    return [each["name"] for each in [each for each in mail if each.get("default")] or mail[:1]]
