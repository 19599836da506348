"""A simulation's results as one HTML file that needs nothing else."""

import math
from collections.abc import Callable, Sequence
from html import escape
from itertools import pairwise

from sliceq.model.times import SECOND, span
from sliceq.simulation.summary import Snapshot, Summary
from sliceq_cli.fleet.simulate.tables import Table, headline, tables

_WIDTH, _HEIGHT = 900, 180
_RESOURCES = {"chips": "chips", "accelerators": "accelerators", "cores": "cores", "memory_mib": "memory"}
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 1000px; margin: 2em auto; padding: 0 1em; color: #1c2430 }
h2 { font-size: 1.05em; margin: 1.6em 0 .2em }
svg { width: 100% } svg text { font-size: 12px; fill: #566070 } svg line { stroke: #d8dde4 }
table { border-collapse: collapse; margin-top: 2em; width: 100%; table-layout: fixed }
th, td { padding: .25em .6em; text-align: right; border-bottom: 1px solid #d8dde4; overflow-wrap: anywhere }
th { font-size: .8em; color: #566070 } th:first-child, td:first-child { text-align: left }
"""


def _means(snapshots: list[Snapshot], value: Callable[[Snapshot], float]) -> list[float]:
    """The mean over time in each of `_WIDTH` equal spans."""
    first, length = snapshots[0].time, snapshots[-1].time - snapshots[0].time
    means = [0.0] * _WIDTH
    for snapshot, following in pairwise(snapshots):
        start, end = ((time - first) * _WIDTH / length for time in (snapshot.time, following.time))
        for column in range(int(start), min(_WIDTH, math.ceil(end))):
            means[column] += value(snapshot) * (min(end, column + 1) - max(start, column))
    return means


def _chart(title: str, colour: str, values: list[float], top: float, seconds: float) -> str:
    outline = " ".join(f"{x},{y:.1f} {x + 1},{y:.1f}" for x, v in enumerate(values) for y in [_HEIGHT * (1 - v / top)])
    grid = "".join(
        f'<line x2="{_WIDTH}" y1="{y}" y2="{y}"/><text x="-8" y="{y + 4}" text-anchor="end">{top * part:,.0f}</text>'
        for part in (0, 0.5, 1)
        for y in [_HEIGHT * (1 - part)]
    )
    times = "".join(
        f'<text x="{_WIDTH * part / 6}" y="{_HEIGHT + 18}" text-anchor="middle">{span(seconds * part / 6)}</text>'
        for part in range(7)
    )
    return (
        f'<h2>{title}</h2><svg viewBox="-60 -10 {_WIDTH + 90} {_HEIGHT + 36}" role="img" aria-label="{title}">'
        f'{grid}{times}<polygon points="0,{_HEIGHT} {outline} {_WIDTH},{_HEIGHT}" fill="{colour}"/></svg>'
    )


def _use_chart(snapshots: list[Snapshot], field: str, seconds: float) -> str:
    use = _means(snapshots, lambda each: 100 * getattr(each.held, field) / max(1, getattr(each.owned, field)))
    return _chart(f"Use: {_RESOURCES[field]} held, in percent", "#3b7dd8", use, 100, seconds)


def _charts(summary: Summary) -> str:
    snapshots = summary.snapshots()
    if len(snapshots) < 2:
        return "<p>No time passed between the first arrival and the last change, so there is nothing to draw.</p>"
    seconds = (snapshots[-1].time - snapshots[0].time) / SECOND
    depth = _means(snapshots, lambda snapshot: snapshot.queued)
    return "".join(_use_chart(snapshots, field, seconds) for field in summary.counted()) + _chart(
        "Queue depth: requests waiting", "#e08a2e", depth, 2 * math.ceil(max(1, *depth) / 2), seconds
    )


def _table(table: Table) -> str:
    rows = [("th", table.headers), *(("td", row) for row in table.rows)]
    cells = ("".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row) for tag, row in rows)
    return f"<table>{''.join(f'<tr>{row}</tr>' for row in cells)}</table>"


def report(summary: Summary, workload: str, remarks: Sequence[Table] = ()) -> str:
    title = escape(f"Simulation of {workload}")
    return (
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{title}</title><style>{_STYLE}</style>'
        f"<h1>{title}</h1><p>{headline(summary)}</p>{_charts(summary)}"
        f"{''.join(map(_table, [*tables(summary), *remarks]))}</html>\n"
    )
