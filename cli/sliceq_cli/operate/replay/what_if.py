"""`--what-if`."""

from pathlib import Path
from typing import Any

import click

from sliceq import SliceqError
from sliceq.log.history.replay import Replay
from sliceq.log.history.what_if import WhatIf
from sliceq.model.errors import some
from sliceq.model.times import span
from sliceq.parsing.files import read_fleet_file
from sliceq.simulation.summary import Summary, figures_of
from sliceq_cli.operate.log_options import Log
from sliceq_cli.output import note, print_json, print_table, progress_bar

_ROWS = {
    "jobs": "Requests accepted",
    "started": "Started",
    "meanWaitSeconds": "Mean wait",
    "p99WaitSeconds": "p99 wait",
    "maxWaitSeconds": "Longest wait",
    "utilization": "Utilization",
    "acceleratorUtilization": "Use of accelerators",
    "coreUtilization": "Use of cores",
    "memoryUtilization": "Use of memory",
    "preemptions": "Preemptions",
}


def compare_with(log: Log, path: Path, as_json: bool) -> None:
    fleets = read_fleet_file(path)
    what_if = WhatIf(fleets)
    folded = Replay(observe=what_if.observe)
    log.read(folded.feed)
    if not fleets.keys() & folded.locations.keys():
        raise SliceqError(f"{path} names none of the log's locations: {some(list(folded.locations)) or 'it has none'}.")
    if left_out := sorted(folded.locations.keys() - fleets.keys()):
        note(f"Left out, since {path} does not name them: {some(left_out)}.")
    with progress_bar("Simulating") as progress:
        sides = {"recorded": _figures(what_if.recorded), "whatIf": _figures(what_if.run(progress))}
    if as_json:
        counts = {"turnedAway": len(what_if.turned_away), "cutShort": what_if.cut_short}
        print_json({**sides, "withoutRunTime": what_if.without_run_time, **counts})
        return
    _print(*sides.values())
    if first := next(iter(what_if.turned_away.items()), None):
        count, (name, why) = len(what_if.turned_away), first
        note(
            f"This fleet would refuse or fail {count:,} of the requests, which are in no wait above. For {name}, {why}."
        )
    if what_if.cut_short:
        note(f"This fleet's run limits would cut {what_if.cut_short:,} requests short, which shortens others' waits.")
    if what_if.without_run_time:
        note(f"{what_if.without_run_time:,} requests have no recorded run time; each is withdrawn when it was.")


def _figures(summary: Summary) -> dict[str, Any]:
    """Every recorded end is replayed as a release, so how jobs ended is not compared."""

    def compared(figures: dict[str, float]) -> dict[str, float]:
        return {key: figures[key] for key in _ROWS if key in figures}

    return {
        **compared(summary.totals()),
        "byProject": {name: compared(figures) for name, figures in summary.by_project().items()},
        "byQueue": {name: compared(figures) for name, figures in summary.by_queue().items()},
        "bySize": {size: compared(figures) for size, figures in summary.by_size().items()},
    }


def _text(figures: dict[str, float], key: str) -> str:
    if key not in figures:
        return "-"
    if key.endswith("Seconds"):
        return span(figures[key]) if figures["started"] else "-"
    return f"{figures[key]:.1%}" if key.lower().endswith("utilization") else f"{figures[key]:,}"


def _print(*sides: dict[str, Any]) -> None:
    shown = {key: label for key, label in _ROWS.items() if any(key in side for side in sides)}
    print_table(["", "RECORDED", "WHAT IF"], [(label, *(_text(s, key) for s in sides)) for key, label in shown.items()])
    for title, grouping in (("PROJECT", "byProject"), ("QUEUE", "byQueue"), ("CHIPS", "bySize")):
        if not (groups := dict.fromkeys(group for side in sides for group in side[grouping])):
            continue
        click.echo()
        print_table(
            [title, "STARTED", "WHAT IF", "MEAN WAIT", "WHAT IF", "P99 WAIT", "WHAT IF"],
            [
                (group, *(_text(s[grouping].get(group, figures_of([])), key) for key in keys for s in sides))
                for group in groups
                for keys in [("started", "meanWaitSeconds", "p99WaitSeconds")]
            ],
        )
