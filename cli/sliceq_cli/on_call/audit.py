"""`sliceq audit`."""

import csv
import sys
from typing import Any

import click

from sliceq.model.names import split_name
from sliceq.model.times import Millis, to_rfc3339
from sliceq.runtime.clock import now
from sliceq_cli.describe import filters_in_words
from sliceq_cli.on_call.options import Log, with_log
from sliceq_cli.options import json_flag
from sliceq_cli.output import note, print_json, print_table
from sliceq_cli.time_types import PastTime

_TENURE_COLUMNS = ["name", "owner", "host", "chips", "from", "until"]
_USAGE_COLUMNS = ["project", "owner", "tier", "chipHours", "location", "pool"]


@click.command()
@click.option("--host", help="Only this host.")
@click.option("--project", "-p", help="Only this project.")
@click.option("--location", "-l", help="Only this location.")
@click.option("--at", type=PastTime(), help='Only who held chips at that instant, such as "14:00 yesterday".')
@click.option("--since", type=PastTime(), help="The start of a period.")
@click.option("--until", type=PastTime(), help="The end of a period.")
@click.option("--usage", is_flag=True, help="Chip-hours in the period, by project, owner, tier and pool.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@json_flag
@with_log
def audit(
    log: Log,
    host: str | None,
    project: str | None,
    location: str | None,
    at: Millis | None,
    since: Millis | None,
    until: Millis | None,
    usage: bool,
    as_csv: bool,
    as_json: bool,
) -> None:
    """Show who held which chips, from the event log."""
    from sliceq.history.audit import Audit, ChipHours, Period, Tenure
    from sliceq.history.replay import Replay

    if at is not None and (usage or since is not None or until is not None):
        raise click.UsageError("--at is an instant, so it excludes --usage, --since and --until.")
    if since is not None and until is not None and until < since:
        raise click.UsageError("--until is before --since.")
    period = Period(since, until) if at is None else Period(at, at + 1)
    tenures: list[Tenure] = []
    totals = ChipHours(period)

    def take(tenure: Tenure) -> None:
        filters = (host, tenure.host), (project, tenure.project), (location, split_name(tenure.name).location)
        if not period.overlaps(tenure) or any(wanted not in (None, found) for wanted, found in filters):
            return
        if usage:
            totals.add(tenure, auditor.last_time if log.file else now())  # a file says nothing past its end
        else:
            tenures.append(tenure)

    auditor = Audit(take)
    log.read(Replay(observe=auditor.observe).feed)
    auditor.finish()
    rows = [
        dict(zip(_TENURE_COLUMNS, (t.name, t.owner, t.host, t.chips, _time(t.start), _time(t.until)), strict=True))
        for t in sorted(tenures, key=lambda tenure: (tenure.start, tenure.host))
    ]
    if not (rows or totals.rows() or as_csv or as_json):
        note(f"Nobody held any{filters_in_words(host=host, project=project, location=location)}.")
    _print(_USAGE_COLUMNS if usage else _TENURE_COLUMNS, totals.rows() if usage else rows, as_csv, as_json)


def _time(instant: Millis | None) -> str | None:
    return None if instant is None else to_rfc3339(instant)


def _print(columns: list[str], rows: list[Any], as_csv: bool, as_json: bool) -> None:
    cells = [[" ".join(map(str, cell)) if isinstance(cell, list) else cell for cell in row.values()] for row in rows]
    if as_json:
        print_json(rows)
    elif as_csv:
        csv.writer(sys.stdout).writerows([columns, *([_as_text(cell) for cell in row] for row in cells)])
    elif rows:
        print_table([column.replace("Hours", "-hours").upper() for column in columns], cells)


def _as_text(cell: object) -> object:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell
