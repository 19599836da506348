"""Usage: sinfo [OPTION]..."""

import os
import re
import time

from sliceq_slurm.cluster import Cluster
from sliceq_slurm.listing import print_all
from sliceq_slurm.reading.arguments import Grammar, Options, listed
from sliceq_slurm.reading.ids import hosts_in
from sliceq_slurm.showing import columns, nodes

_GRAMMAR = Grammar(
    "all/a clusters=/M exact/e Format=/O format=/o hide list-reasons/R local long/l Node/N noconvert nodes=/n "
    "noheader/h partition=/p states=/t summarize/s verbose/v",
    {
        "use `sliceq host list`": "json yaml dead/d responding/r",
        "use `sliceq fleet show`": "reservation/T",
        "use sort or watch": "sort=/S iterate=/i",
    },
)


def _usual_format(options: Options) -> str:
    if "list-reasons" in options:
        return nodes.REASONS
    if "summarize" in options:
        return nodes.SUMMARY
    if "Node" in options:
        return nodes.BY_NODE_LONG if "long" in options else nodes.BY_NODE
    return nodes.LONG if "long" in options else os.environ.get("SINFO_FORMAT") or nodes.USUAL


def _is_in(node: nodes.Node, states: list[str]) -> bool:
    words = {node.state, nodes.SHORT.get(node.state), "all", "drain" if node.state == "draining" else None}
    return not states or any(state.lower() in words for state in states)


def _by_name(node: nodes.Node) -> str:
    """Numbers count as numbers."""
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(20), node.name)


def run(arguments: list[str]) -> None:
    options = _GRAMMAR.only_options(arguments)
    if "Format" in options:
        shown = columns.by_names(options["Format"], nodes.FIELDS)
    else:
        shown = columns.by_letters(options.get("format") or _usual_format(options), nodes.FIELDS)
    cluster, names, hosts = Cluster(options), listed(options, "partition"), set(hosts_in(options.get("nodes", "")))
    states = listed(options, "states") or ["down", "drain"] * ("list-reasons" in options)
    fleet = cluster.fleet()
    wanted = [
        node
        for node in nodes.whole_nodes(cluster.hosts(), fleet)
        if (not hosts or node.name in hosts) and _is_in(node, states)
    ]
    partitions = nodes.partitions_shown(fleet, names, with_hidden="all" in options)
    found = [node for each in partitions for node in nodes.nodes_in(each, wanted, fleet)]
    if "long" in options and "noheader" not in options:
        print(time.asctime())
    groups = [[node] for node in sorted(found, key=_by_name)] if "Node" in options else nodes.grouped(found, shown)
    print_all(columns.table(shown, groups, "noheader" not in options))
