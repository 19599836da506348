"""Hosts, written as a Slurm-style list."""

from collections.abc import Iterable

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet


def compact(hosts: Iterable[str]) -> str:
    return str(NodeSet.fromlist(hosts, resolver=RESOLVER_NOGROUP))
