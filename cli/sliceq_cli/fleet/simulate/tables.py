"""A simulation's results as text, for the terminal and the report alike."""

from itertools import chain
from typing import NamedTuple

from sliceq.model.times import span
from sliceq.simulation.summary import Summary
from sliceq_slurm.history.workload import Recording, Rows

_HEADERS = [
    "JOBS",
    "STARTED",
    "MEAN WAIT",
    "P99 WAIT",
    "MAX WAIT",
    "MEAN DELAY",
    "MAX DELAY",
    "PREEMPTIONS",
    "CUT",
    "UNFINISHED",
]
_OTHER_USE = {"acceleratorUtilization": "accelerators", "coreUtilization": "cores", "memoryUtilization": "memory"}


class Table(NamedTuple):
    headers: list[str]
    rows: list[list[str]]


def _row(name: str, figures: dict[str, float]) -> list[str]:
    waits = [span(figures[f"{kind}WaitSeconds"]) if figures["started"] else "-" for kind in ("mean", "p99", "max")]
    has_done_some = figures["maxDelaySeconds"] or figures["jobs"] > figures["unfinished"] + figures["cut"]
    delays = [span(figures[f"{kind}DelaySeconds"]) if has_done_some else "-" for kind in ("mean", "max")]
    mishaps = [f"{figures[kind]:,}" for kind in ("preemptions", "cut", "unfinished")]
    return [name, f"{figures['jobs']:,}", f"{figures['started']:,}", *waits, *delays, *mishaps]


def _recorded(figures: dict[str, float]) -> list[str]:
    kinds = ("Mean", "P99", "Max")
    return [span(figures[f"recorded{kind}WaitSeconds"]) if "recorded" in figures else "-" for kind in kinds]


def _beside(title: str, groups: dict[str, dict[str, float]]) -> Table:
    """Each simulated wait, and then the recorded one."""
    waits = ["MEAN WAIT", "RECORDED", "P99 WAIT", "RECORDED", "MAX WAIT", "RECORDED"]
    rows = [
        [*row[:3], *chain.from_iterable(zip(row[3:6], _recorded(figures), strict=True)), *row[6:]]
        for name, figures in groups.items()
        for row in [_row(name, figures)]
    ]
    return Table([title, *_HEADERS[:2], *waits, *_HEADERS[5:]], rows)


def tables(summary: Summary) -> list[Table]:
    groupings = {"PROJECT": summary.by_project(), "QUEUE": summary.by_queue(), "CHIPS": summary.by_size()}
    return [
        _beside(title, groups)
        if any("recorded" in figures for figures in groups.values())
        else Table([title, *_HEADERS], [_row(name, figures) for name, figures in groups.items()])
        for title, groups in groupings.items()
        if groups or title != "QUEUE"
    ]


def _most_first(remarks: dict[str, Rows]) -> list[tuple[str, Rows]]:
    return sorted(remarks.items(), key=lambda remark: -remark[1].count)


def remarks_tables(recording: Recording) -> list[Table]:
    return [
        Table(
            [title, "ROWS", "FIRST LINES"],
            [[cause, f"{rows.count:,}", ", ".join(map(str, rows.first_lines))] for cause, rows in _most_first(remarks)],
        )
        for title, remarks in (("LEFT OUT", recording.left_out), ("CHANGED", recording.changed))
        if remarks
    ]


def remarks_json(recording: Recording) -> dict[str, list[dict[str, object]]]:
    return {
        key: [{"cause": cause, "rows": rows.count, "firstLines": rows.first_lines} for cause, rows in _most_first(each)]
        for key, each in (("leftOut", recording.left_out), ("changed", recording.changed))
    }


def headline(summary: Summary) -> str:
    totals = summary.totals()
    _, jobs, started, mean, p99, longest, mean_delay, longest_delay, preemptions, cut, unfinished = _row("", totals)
    recorded = "Recorded: mean {}, p99 {}, longest {}. ".format(*_recorded(totals)) if "recorded" in totals else ""
    use = ", ".join(f"{name} {totals[key]:.1%}" for key, name in _OTHER_USE.items() if key in totals)
    return (
        f"{started} of {jobs} jobs started. Wait: mean {mean}, p99 {p99}, longest {longest}. {recorded}"
        f"Delay: mean {mean_delay}, longest {longest_delay}. "
        f"Utilization {totals['utilization']:.1%}{f' ({use})' if use else ''}. "
        f"Preemptions: {preemptions}. Refused: {totals['refused']:,}. "
        f"Cut at their limit: {cut}. Never finished: {unfinished}."
    )
