"""Usage: squeue [OPTION]..."""

import os
import time

from sliceq_slurm.cluster import Cluster
from sliceq_slurm.errors import BadOption, Failure
from sliceq_slurm.listing import lines_of, print_all, recently
from sliceq_slurm.reading import values
from sliceq_slurm.reading.arguments import Grammar, Options, listed
from sliceq_slurm.reading.ids import job_ids
from sliceq_slurm.showing import columns, queue
from sliceq_slurm.showing.jobs import Line, folded, unfolded
from sliceq_slurm.showing.states import LIVE, states_named

_GRAMMAR = Grammar(
    "account=/A all/a array/r clusters=/M Format=/O format=/o hide iterate=/i jobs?/j local long/l me name=/n "
    "noconvert nodelist=/w noheader/h only-job-state partition=/p qos=/q reservation=/R sort=/S start states=/t "
    "user=/u users= verbose/v",
    {"it keeps no record of steps": "steps?/s", "use `sliceq list --json`": "json yaml", "it has none": "licenses=/L"},
)
_VARIABLES = {
    "ACCOUNT": "account",
    "PARTITION": "partition",
    "SORT": "sort",
    "STATES": "states",
    "USERS": "user",
}


def _columns(options: Options) -> list[columns.Column[Line]]:
    if "Format" in options:
        return columns.by_names(options["Format"], queue.FIELDS)
    if "format" in options or "start" in options or "long" in options:
        text = options.get("format") or (queue.STARTS if "start" in options else queue.LONG)
    elif names := os.environ.get("SQUEUE_FORMAT2"):
        return columns.by_names(names, queue.FIELDS)
    else:
        text = os.environ.get("SQUEUE_FORMAT") or queue.USUAL
    return columns.by_letters(text, queue.FIELDS)


def _print(cluster: Cluster, options: Options) -> None:
    shown, ids = _columns(options), job_ids(options.get("jobs", "")) or None
    states = states_named(listed(options, "states")) or ({"PENDING"} if "start" in options else LIVE)
    wants_reasons = "PENDING" in states and any(column.field.letter in ("r", "R") for column in shown)
    window = {} if ids else {"live": states <= LIVE, "endedAfter": recently()}
    lines = lines_of(cluster, ids, options, reasons=wants_reasons, **window)
    if ids and len(ids) == 1 and not (lines or cluster.jobs_with(ids)):
        raise Failure("Invalid job id specified")
    lines = [line for line in lines if line.state in states]
    lines = queue.in_order(unfolded(lines) if "array" in options else folded(lines), options.get("sort") or "P,t,-p")
    if "noheader" not in options and ("long" in options or "iterate" in options):
        print(time.asctime())
    print_all(columns.table(shown, lines, "noheader" not in options))


def run(arguments: list[str]) -> None:
    options, words = _GRAMMAR.read(arguments, in_any_order=True)
    if len(words) > ("jobs" in options):
        raise BadOption(f"Unrecognized option: {words[-1]}")
    usual = {name: value for key, name in _VARIABLES.items() if (value := os.environ.get(f"SQUEUE_{key}"))}
    options = usual | options | ({"jobs": words[0]} if words else {})
    options |= {"user": options["users"]} if "users" in options else {}
    cluster, pause = Cluster(options), values.count(options, "iterate")
    _print(cluster, options)
    while pause:
        print(flush=True)
        time.sleep(pause)
        _print(cluster, options)
