"""An explanation, for people to read."""

from datetime import datetime

import click

from sliceq import ActivitiesView, QueueActivitiesView
from sliceq.model.causes import with_cause
from sliceq.model.lifecycle import QUEUED
from sliceq.model.names import split_name
from sliceq.model.times import span
from sliceq_cli.output import host_ranges, local_time, note, print_table, printable

_RANGES_WIDTH = 300


def _when(time: datetime, now: datetime) -> str:
    return f"{local_time(time)} (in {span((time - now).total_seconds())})"


def _clipped(ranges: str) -> str:
    return ranges if len(ranges) <= _RANGES_WIDTH else f"{ranges[:_RANGES_WIDTH]}... (--json has all)"


def print_activities(view: ActivitiesView, is_dry_run: bool = False) -> None:
    id_ = split_name(view.name).id
    if view.reason is None:
        subject = id_ if is_dry_run else f"{id_} is {view.status or view.state}"
        click.echo(printable(f"{subject}: {view.message}."))
        return
    waits, reason = "would wait" if is_dry_run else "is waiting", with_cause(view.reason, view.cause)
    click.echo(printable(f"{id_} {waits} ({reason}): {view.message}."))
    click.echo()
    print_table(None, _facts(view))
    if view.blockers:
        more = f" ({len(view.blockers)} of {view.blocker_count:,})" * (view.blocker_count > len(view.blockers))
        click.echo(f"\nIn its way{more}:")
        rows = [
            ("/".join(split_name(b.name)[::2]), b.owner, b.state, b.chips, _clipped(b.hosts), until)
            for b in view.blockers
            for until in [_when(b.until, view.time) if b.until else "unknown"]
        ]
        print_table(["REQUEST", "OWNER", "STATE", "CHIPS", "HOSTS", "UNTIL"], rows)
    click.echo("\nThe pool's hosts:")
    rows_ = [
        (g.count, f"{g.diagnostic} {g.detail or ''}".strip(), _clipped(host_ranges(g.node_ids)))
        for g in view.groups or ()
    ]
    print_table(None, rows_)
    if view.suggestions:
        click.echo("\nIt would start now:" if is_dry_run else "\nChanged in its place, it would start now:")
        for suggestion in view.suggestions:
            how = suggestion.flags if is_dry_run else f"sliceq update {view.name} {suggestion.update_flags}"
            click.echo(f"  {suggestion.text}" + f": {how}" * bool(how))


def _facts(view: ActivitiesView) -> list[tuple[str, str]]:
    start, now = view.estimated_start, view.time
    facts = [("Place", f"{view.position:,} of {view.queue_length:,} in its pool's queue")] if view.position else []
    facts += [("Kept for it", _clipped(view.hold))] if view.hold else []
    if start.expected is None:
        facts.append(("Expected", "no start is in sight"))
    else:
        ends = [blocker.until for blocker in view.blockers if blocker.state not in QUEUED]
        is_guess = bool(ends) and not any(end and end <= start.expected for end in ends)
        facts.append(("Expected", _when(start.expected, now) + ", a guess from how long such work has run" * is_guess))
    facts += [("At the latest", _when(start.latest, now))] if start.latest else []
    for window in view.windows:
        end = (
            f"until {_when(window.until, now)}"
            if window.until
            else f"for {window.opportunities_left} more missed offers"
        )
        facts.append(("Window", f"it insists on {window.constraint} {end}"))
    return facts


def print_queue(view: QueueActivitiesView, filters: str = "") -> None:
    if not view.groups:
        note(f"Nothing is waiting{filters}.")
        return
    rows = [
        (g.reason, f"{g.count:,}", f"{g.chips:,}", ", ".join(split_name(n).id for n in g.names[:5]))
        for g in view.groups
    ]
    print_table(["REASON", "REQUESTS", "CHIPS", "FIRST"], rows)
