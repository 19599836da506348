"""What sinfo prints, and scontrol of hosts and pools."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sliceq.api.summaries import PoolSummary
from sliceq.model.slurm import node_list
from sliceq_slurm.reading.partitions import default_partition, features_of, gpu_type_of
from sliceq_slurm.showing.cells import FreeText, duration
from sliceq_slurm.showing.columns import Column, Field

USUAL = "%#P %.5a %.10l %.6D %.6t %N"
LONG = "%#P %.5a %.10l %.6D %.11T %N"
BY_NODE = "%#N %.6D %#P %6t"
BY_NODE_LONG = "%#N %.6D %#P %.11T %4c %.6m %.8f %20E"
SUMMARY = "%#P %.5a %.10l %.16F %N"
REASONS = "%20E %9u %19H %N"

SHORT = {"allocated": "alloc", "mixed": "mix", "draining": "drng", "drained": "drain"}


class Node(NamedTuple):
    host: dict[str, Any]
    """As status lists it, but with the chips that it has in this pool."""
    pool: PoolSummary
    is_default: bool
    listed: dict[str, Any]

    @property
    def name(self) -> str:
        return str(self.host["host"])

    @property
    def state(self) -> str:
        parts = _in_pools(self.listed)
        held = any(each["heldChips"] for each in parts)
        if self.host["state"] == "UP":
            is_full = all(each["heldChips"] >= each["chips"] for each in parts)
            return "allocated" if is_full else "mixed" if held else "idle"
        return "down" if self.host["state"] == "DOWN" else "draining" if held else "drained"

    @property
    def cores(self) -> int:
        return self.pool.cores or self.pool.chips

    @property
    def held_cores(self) -> int:
        return int(self.cores * self.host["heldChips"] // self.pool.chips)

    @property
    def features(self) -> str:
        return ",".join(features_of(self.pool)) or "(null)"

    @property
    def reason(self) -> str:
        return self.host.get("reason") or self.host.get("cause") or "none"

    def gres(self, chips: int) -> str:
        return "(null)" if self.pool.is_cpu else f"gpu:{gpu_type_of(self.pool)}:{chips}"


def _in_pools(host: dict[str, Any]) -> list[dict[str, Any]]:
    return [host, host | host["cpuPool"]] if "cpuPool" in host else [host]


def nodes_of(hosts: list[dict[str, Any]], pools: list[PoolSummary]) -> list[Node]:
    """Pool by pool. As in Slurm, a host is listed in each partition that has it, with one state."""
    parts, default = [(part, host) for host in hosts for part in _in_pools(host)], default_partition(pools)
    return [
        Node(part, pool, pool is default, host) for pool in pools for part, host in parts if part["pool"] == pool.name
    ]


def time_limit(pool: PoolSummary, if_none: str, is_padded: bool = False) -> str:
    return duration(int(pool.max_run_seconds), is_padded) if pool.max_run_seconds else if_none


def _node_counts(nodes: list[Node]) -> tuple[int, ...]:
    busy, idle = sum(bool(node.host["heldChips"]) for node in nodes), sum(node.state == "idle" for node in nodes)
    return busy, idle, len(nodes) - busy - idle, len(nodes)


def _core_counts(nodes: list[Node]) -> str:
    total, busy = sum(node.cores for node in nodes), sum(node.held_cores for node in nodes)
    idle = sum(node.cores - node.held_cores for node in nodes if node.host["state"] == "UP")
    return f"{busy}/{idle}/{total - busy - idle}/{total}"


_SUMS: list[Field[list[Node]]] = [
    Field("D", "nodes", "NODES", len),
    Field("N", "nodelist", "NODELIST", lambda nodes: node_list(dict.fromkeys(node.name for node in nodes))),
    Field("F", "nodeaiot", "NODES(A/I/O/T)", lambda nodes: "/".join(map(str, _node_counts(nodes)))),
    Field("A", "nodeai", "NODES(A/I)", lambda nodes: "/".join(map(str, _node_counts(nodes)[:2]))),
    Field("C", "cpusstate", "CPUS(A/I/O/T)", _core_counts),
]
FIELDS: list[Field[list[Node]]] = [
    *_SUMS,
    Field("P", "partition", "PARTITION", lambda it: it[0].pool.name + ("*" if it[0].is_default else "")),
    Field("R", "partitionname", "PARTITION", lambda it: it[0].pool.name),
    Field("a", "available", "AVAIL", lambda it: "up" if it[0].pool.runs_jobs else "inact"),
    Field("l", "time", "TIMELIMIT", lambda it: time_limit(it[0].pool, "infinite")),
    Field("T", "statelong", "STATE", lambda it: it[0].state),
    Field("t", "statecompact", "STATE", lambda it: SHORT.get(it[0].state, it[0].state)),
    Field("n", "nodehost", "HOSTNAMES", lambda it: it[0].name),
    Field("o", "nodeaddr", "NODE_ADDR", lambda it: it[0].name),
    Field("c", "cpus", "CPUS", lambda it: it[0].cores),
    Field("m", "memory", "MEMORY", lambda it: it[0].pool.memory_mib or 0),
    Field("G", "gres", "GRES", lambda it: it[0].gres(it[0].pool.chips)),
    Field("", "gresused", "GRES_USED", lambda it: it[0].gres(it[0].host["heldChips"])),
    Field("f", "features", "AVAIL_FEATURES", lambda it: it[0].features),
    Field("b", "features_act", "ACTIVE_FEATURES", lambda it: it[0].features),
    Field("E", "reason", "REASON", lambda it: FreeText(it[0].reason)),
    Field("V", "cluster", "CLUSTER", lambda it: it[0].host["location"]),
    Field("u", "user", "USER", lambda _: "Unknown"),
    Field("H", "timestamp", "TIMESTAMP", lambda _: "Unknown"),
    Field("e", "freemem", "FREE_MEM", lambda _: "N/A"),
    Field("O", "cpusload", "CPU_LOAD", lambda _: "N/A"),
]
"""Of the nodes that share a line."""


def grouped(nodes: list[Node], columns: Sequence[Column[list[Node]]]) -> list[list[Node]]:
    """Nodes share a line if they differ in nothing that it shows."""
    groups: dict[tuple[object, ...], list[Node]] = {}
    telling = [column.field for column in columns if column.field not in _SUMS]
    for node in nodes:
        groups.setdefault(tuple(field.text([node]) for field in telling), []).append(node)
    return [*groups.values()]
