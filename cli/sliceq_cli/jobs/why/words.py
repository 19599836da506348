"""An explanation, for people to read. It takes the API's plain JSON, since the views are slow to load."""

from datetime import datetime

import click

from sliceq.client import Json
from sliceq.model.accelerators import chips_text
from sliceq.model.causes import with_cause
from sliceq.model.lifecycle import QUEUED
from sliceq.model.names import split_name
from sliceq.model.status import UNFINISHED
from sliceq.model.times import span
from sliceq_cli.jobs.job_words import chips_words
from sliceq_cli.output import host_ranges, local_time, note, print_table, printable

_RANGES_WIDTH = 300
_time = datetime.fromisoformat


def _when(time: str, now: str) -> str:
    return f"{local_time(_time(time))} (in {span((_time(time) - _time(now)).total_seconds())})"


def _clipped(ranges: str) -> str:
    return ranges if len(ranges) <= _RANGES_WIDTH else f"{ranges[:_RANGES_WIDTH]}... (--json has all)"


def print_activities(view: Json, is_dry_run: bool = False) -> None:
    """`view` is the JSON of an `ActivitiesView`."""
    id_ = split_name(view["name"]).id
    if view.get("reason") is None:
        subject = id_ if is_dry_run else f"{id_} is {view.get('status') or view['state']}"
        click.echo(printable(f"{subject}: {view['message']}."))
        return
    waits, reason = "would wait" if is_dry_run else "is waiting", with_cause(view["reason"], view.get("cause"))
    click.echo(printable(f"{id_} {waits} ({reason}): {view['message']}."))
    click.echo()
    print_table(None, _facts(view))
    if view.get("blockers"):
        shown, count = len(view["blockers"]), view["blockerCount"]
        click.echo(f"\nIn its way ({shown} of {count:,}):" if count > shown else "\nIn its way:")
        rows = [_blocker_row(blocker, view["time"]) for blocker in view["blockers"]]
        print_table(["REQUEST", "OWNER", "STATUS", "CHIPS", "HOSTS", "UNTIL"], rows)
    click.echo("\nThe pool's hosts:")
    print_table(None, map(_group_row, view.get("groups", ())))
    if view.get("suggestions"):
        click.echo("\nIt would start now:" if is_dry_run else "\nChanged in its place, it would start now:")
        for suggestion in view["suggestions"]:
            how = suggestion["flags"] if is_dry_run else f"sliceq update {view['name']} {suggestion['updateFlags']}"
            click.echo(f"  {suggestion['text']}: {how}" if how else f"  {suggestion['text']}")


def _blocker_row(blocker: Json, now: str) -> tuple[object, ...]:
    project, _, id_ = split_name(blocker["name"])
    until = _when(blocker["until"], now) if blocker["until"] else "unknown"
    chips, status = chips_text(blocker["chips"]), UNFINISHED.get(blocker["state"], blocker["state"])
    return f"{project}/{id_}", blocker["owner"], status, chips, _clipped(blocker["hosts"]), until


def _group_row(group: Json) -> tuple[object, ...]:
    diagnostic = f"{group['diagnostic']} {group.get('detail') or ''}".strip()
    return group["count"], diagnostic, _clipped(host_ranges(group["nodeIds"]))


def _expected_start(view: Json) -> str:
    if (expected := view.get("estimatedStart", {}).get("expected")) is None:
        return "no start is in sight"
    ends = [blocker["until"] for blocker in view.get("blockers", ()) if blocker["state"] not in QUEUED]
    if ends and not any(end and _time(end) <= _time(expected) for end in ends):
        return f"{_when(expected, view['time'])}, a guess from how long such work has run"
    return _when(expected, view["time"])


def _facts(view: Json) -> list[tuple[str, str]]:
    facts = []
    if view.get("position"):
        facts.append(("Place", f"{view['position']:,} of {view['queueLength']:,} in its pool's queue"))
    if view.get("hold"):
        facts.append(("Kept for it", _clipped(view["hold"])))
    facts.append(("Expected", _expected_start(view)))
    if latest := view.get("estimatedStart", {}).get("latest"):
        facts.append(("At the latest", _when(latest, view["time"])))
    for window in view.get("windows", ()):
        if window["until"]:
            end = f"until {_when(window['until'], view['time'])}"
        else:
            end = f"for {window['opportunitiesLeft']} more missed offers"
        facts.append(("Window", f"it insists on {window['constraint']} {end}"))
    return facts


def print_queue(view: Json, filters: str = "") -> None:
    """`view` is the JSON of a `QueueActivitiesView`."""
    if not view["groups"]:
        note(f"Nothing is waiting{filters}.")
        return
    rows = []
    for group in view["groups"]:
        first = ", ".join(split_name(name).id for name in group["names"][:5])
        rows.append((group["reason"], f"{group['count']:,}", chips_words(group["chips"]), first))
    print_table(["REASON", "REQUESTS", "CHIPS", "FIRST"], rows)
