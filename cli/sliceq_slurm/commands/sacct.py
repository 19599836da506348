"""Usage: sacct [OPTION]..."""

import os
from datetime import datetime

from sliceq.model.times import Millis
from sliceq_slurm.cluster import Cluster
from sliceq_slurm.errors import Failure
from sliceq_slurm.listing import lines_of, print_all
from sliceq_slurm.reading import times
from sliceq_slurm.reading.arguments import Grammar, Options, listed
from sliceq_slurm.reading.ids import job_ids
from sliceq_slurm.showing import accounting
from sliceq_slurm.showing.jobs import folded, unfolded
from sliceq_slurm.showing.states import states_named

_GRAMMAR = Grammar(
    "accounts=/A allclusters/L allocations/X allusers/a array brief/b clusters=/M delimiter= duplicates/D endtime=/E "
    "fields= format=/o helpformat/e jobs=/j local long/l name= noconvert nodelist=/N noheader/n parsable/p "
    "parsable2/P partition=/r qos=/q starttime=/S state=/s user=/u uid= verbose/v",
    {
        "use `sliceq list --json`": "json yaml",
        "filter or convert the output instead": "truncate/T units= gid=/g group= nnodes=/i ncpus=/I wckeys=/W",
    },
    repeatable="accounts format jobs name partition state user",
)
_SPELLINGS = {"accounts": "account", "fields": "format", "uid": "user"}


def _window(options: Options) -> tuple[Millis, Millis | None]:
    """By default it is today, or all time for jobs that are named."""
    now = datetime.now().astimezone()
    usual = {} if "jobs" in options else {"starttime": "midnight"}
    start, end = (
        int(times.moment(text, name, now, is_past=True).timestamp() * 1000) if text else None
        for name in ("starttime", "endtime")
        for text in [(usual | options).get(name)]
    )
    if start and start > (end or now.timestamp() * 1000):
        raise Failure("Start time requested is after end time.")
    return start or 0, None if options.get("endtime") == "now" else end


def run(arguments: list[str]) -> None:
    options = {_SPELLINGS.get(name, name): value for name, value in _GRAMMAR.only_options(arguments).items()}
    if "helpformat" in options:
        print_all(sorted(accounting.FIELDS))
        return
    usual = accounting.BRIEF if "brief" in options else accounting.LONG if "long" in options else None
    text = options.get("format") or usual or os.environ.get("SACCT_FORMAT") or accounting.USUAL
    columns = accounting.columns_in(text, {name: width for name, (width, _) in accounting.FIELDS.items()})
    states, (start, end) = states_named(listed(options, "state")), _window(options)
    ids = [each for each in job_ids(options["jobs"]) if each.step is None] if "jobs" in options else None
    if not any(name in options for name in ("jobs", "user", "allusers")):
        options["me"] = ""
    wants_reasons = any(column.title == "Reason" for column in columns)
    lines = [
        line
        for line in lines_of(Cluster(options), ids, options, endedAfter=start, reasons=wants_reasons)
        if (end is None or line.job.created <= end) and (not states or accounting.state_of(line) in states)
    ]
    lines = unfolded(lines) if "array" in options else folded(lines)
    rows = [[accounting.FIELDS[column.title][1](line) for column in columns] for line in lines]
    print_all(accounting.table(columns, rows, options))
