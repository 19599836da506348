"""A simulation's results as text, for the terminal and the report alike."""

from typing import NamedTuple

from sliceq.model.times import span
from sliceq.simulation.summary import Summary


class Table(NamedTuple):
    headers: list[str]
    rows: list[list[str]]


def _row(name: str, figures: dict[str, float]) -> list[str]:
    waits = [span(figures[f"{kind}WaitSeconds"]) if figures["started"] else "-" for kind in ("mean", "p99", "max")]
    mishaps = [f"{figures[kind]:,}" for kind in ("preemptions", "cut", "unfinished")]
    return [name, f"{figures['jobs']:,}", f"{figures['started']:,}", *waits, *mishaps]


def tables(summary: Summary) -> list[Table]:
    headers = ["JOBS", "STARTED", "MEAN WAIT", "P99 WAIT", "MAX WAIT", "PREEMPTIONS", "CUT", "UNFINISHED"]
    return [
        Table([title, *headers], [_row(name, figures) for name, figures in groups.items()])
        for title, groups in (("PROJECT", summary.by_project()), ("CHIPS", summary.by_size()))
    ]


def headline(summary: Summary) -> str:
    totals = summary.totals()
    _, jobs, started, mean, p99, longest, preemptions, cut, unfinished = _row("", totals)
    return (
        f"{started} of {jobs} jobs started. Wait: mean {mean}, p99 {p99}, longest {longest}. "
        f"Utilization {totals['utilization']:.1%}. Preemptions: {preemptions}. Refused: {totals['refused']:,}. "
        f"Cut at their limit: {cut}. Never finished: {unfinished}."
    )
