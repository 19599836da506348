"""What sinfo prints, and scontrol of hosts and partitions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sliceq.api.summaries import FleetSummary, PoolSummary
from sliceq.model.fleet import Queue, name_in
from sliceq.model.slurm import GPU_ATTRIBUTE, node_list
from sliceq_slurm.reading.ids import hosts_in
from sliceq_slurm.reading.partitions import Attributes, default_pool, features_of, gpu_type_in, pools_serving
from sliceq_slurm.showing.cells import FreeText, duration
from sliceq_slurm.showing.columns import Column, Field

USUAL = "%#P %.5a %.10l %.6D %.6t %N"
LONG = "%#P %.5a %.10l %.6D %.11T %N"
BY_NODE = "%#N %.6D %#P %6t"
BY_NODE_LONG = "%#N %.6D %#P %.11T %4c %.6m %.8f %20E"
SUMMARY = "%#P %.5a %.10l %.16F %N"
REASONS = "%20E %9u %19H %N"

SHORT = {"allocated": "alloc", "mixed": "mix", "draining": "drng", "drained": "drain"}


class Partition(NamedTuple):
    name: str
    policy: Queue
    is_up: bool

    @property
    def is_hidden(self) -> bool:
        """It is closed to all."""
        return self.policy.projects == ()

    @property
    def preempt_mode(self) -> str:
        return "REQUEUE" if self.policy.tier == "spot" else "OFF"


class Part(NamedTuple):
    """What a host gives to one pool."""

    pool: PoolSummary
    figures: dict[str, Any]
    attributes: Attributes

    @property
    def cores(self) -> int:
        return int(self.figures.get("cores") or self.figures["chips"])

    @property
    def held_cores(self) -> int:
        """Where they are not counted, work has its chips' share."""
        return int(self.figures.get("heldCores") or self.cores * self.figures["heldChips"] // self.figures["chips"])


class Node(NamedTuple):
    """A host in one partition."""

    host: dict[str, Any]
    """As status lists it."""
    partition: Partition
    parts: list[Part]
    """Those that the partition has."""
    whole: list[Part]

    @property
    def name(self) -> str:
        return str(self.host["host"])

    @property
    def state(self) -> str:
        held = any(each.held_cores or each.figures["heldChips"] for each in self.whole)
        if self.host["state"] == "UP":
            is_full = all(each.held_cores >= each.cores for each in self.whole)
            return "allocated" if is_full else "mixed" if held else "idle"
        return "down" if self.host["state"] == "DOWN" else "draining" if held else "drained"

    @property
    def cores(self) -> int:
        return sum(each.cores for each in self.parts)

    @property
    def held_cores(self) -> int:
        return sum(each.held_cores for each in self.parts)

    def memory_mib(self, key: str = "memoryMib") -> int:
        return sum(each.figures.get(key) or 0 for each in self.parts)

    def gpus(self, key: str = "chips") -> int:
        return sum(each.figures[key] for each in self.parts if not each.pool.is_cpu)

    @property
    def shards(self) -> int:
        pool = self.parts[0].pool
        return self.gpus() * pool.parts_per_chip if pool.parts_per_chip > 1 else 0

    @property
    def features(self) -> str:
        """The type of its GPUs is shown with them."""
        attributes = tuple(pair for each in self.parts for pair in each.attributes if pair[0] != GPU_ATTRIBUTE)
        return ",".join(features_of(attributes)) or "(null)"

    @property
    def reason(self) -> str:
        return self.host.get("reason") or self.host.get("cause") or "none"

    def gres(self, key: str = "chips") -> str:
        pool, _, attributes = self.parts[0]
        shards = f",shard:{self.shards}" if self.shards and key == "chips" else ""
        return "(null)" if pool.is_cpu else f"gpu:{gpu_type_in(attributes) or pool.name}:{self.gpus(key)}{shards}"


_NO_PARTITION = Partition("", Queue(), False)


def partitions_of(fleet: FleetSummary) -> list[Partition]:
    if not fleet.queues:
        default = default_pool(fleet.pools)
        return [
            Partition(pool.name, Queue(default=pool is default, max_run_seconds=pool.max_run_seconds), pool.runs_jobs)
            for pool in fleet.pools
        ]
    served = {name for pool in fleet.pools if pool.runs_jobs for kind in pool.kinds for name in kind.queues}
    return [Partition(name, queue, name in served) for name, queue in fleet.queues.items()]


def partitions_shown(fleet: FleetSummary, names: list[str], with_hidden: bool) -> list[Partition]:
    """With no `names`, all."""
    if not names:
        return [each for each in partitions_of(fleet) if with_hidden or not each.is_hidden]
    if fleet.queues:
        wanted = {name_in(fleet.queues, name) for name in names}
    else:
        wanted = {pool.name for name in names for pool in pools_serving(fleet.pools, name)}
    return [each for each in partitions_of(fleet) if each.name in wanted]


def whole_nodes(hosts: list[dict[str, Any]], fleet: FleetSummary) -> list[Node]:
    """Each host once, in no partition."""
    homes = {
        (pool.name, name): (pool, kind.attributes)
        for pool in fleet.pools
        for kind in pool.kinds
        for name in hosts_in(kind.names)
    }
    nodes = []
    for host in hosts:
        found = ((each, homes.get((each["pool"], host["host"]))) for each in (host, host.get("cpuPool")) if each)
        if parts := [Part(home[0], figures, home[1]) for figures, home in found if home]:
            nodes.append(Node(host, _NO_PARTITION, parts, parts))
    return nodes


def partitions_with(node: Node, fleet: FleetSummary) -> list[str]:
    return node.host.get("queues", []) if fleet.queues else sorted(part.pool.name for part in node.whole)


def nodes_in(partition: Partition, nodes: list[Node], fleet: FleetSummary) -> list[Node]:
    """As in Slurm, a host is in each partition that has it, with one state."""
    return [
        node._replace(
            partition=partition, parts=[each for each in node.whole if fleet.queues or each.pool.name == partition.name]
        )
        for node in nodes
        if partition.name in partitions_with(node, fleet)
    ]


def time_limit(seconds: float | None, if_none: str, is_padded: bool = False) -> str:
    return duration(int(seconds), is_padded) if seconds else if_none


def _node_counts(nodes: list[Node]) -> tuple[int, ...]:
    states = [*{node.name: node.state for node in nodes}.values()]
    busy, idle = sum(state in ("allocated", "mixed", "draining") for state in states), states.count("idle")
    return busy, idle, len(states) - busy - idle, len(states)


def _core_counts(nodes: list[Node]) -> str:
    parts = {(node.name, part.pool.name): (node, part) for node in nodes for part in node.parts}.values()
    total, busy = sum(part.cores for _, part in parts), sum(part.held_cores for _, part in parts)
    idle = sum(part.cores - part.held_cores for node, part in parts if node.host["state"] == "UP")
    return f"{busy}/{idle}/{total - busy - idle}/{total}"


def _job_size(partition: Partition) -> str:
    return "1" if partition.policy.max_hosts == 1 else f"1-{partition.policy.max_hosts or 'infinite'}"


_SUMS: list[Field[list[Node]]] = [
    Field("D", "nodes", "NODES", lambda nodes: _node_counts(nodes)[-1]),
    Field("N", "nodelist", "NODELIST", lambda nodes: node_list(dict.fromkeys(node.name for node in nodes))),
    Field("F", "nodeaiot", "NODES(A/I/O/T)", lambda nodes: "/".join(map(str, _node_counts(nodes)))),
    Field("A", "nodeai", "NODES(A/I)", lambda nodes: "/".join(map(str, _node_counts(nodes)[:2]))),
    Field("C", "cpusstate", "CPUS(A/I/O/T)", _core_counts),
]
FIELDS: list[Field[list[Node]]] = [
    *_SUMS,
    Field("P", "partition", "PARTITION", lambda it: it[0].partition.name + "*" * it[0].partition.policy.default),
    Field("R", "partitionname", "PARTITION", lambda it: it[0].partition.name),
    Field("a", "available", "AVAIL", lambda it: "up" if it[0].partition.is_up else "inact"),
    Field("l", "time", "TIMELIMIT", lambda it: time_limit(it[0].partition.policy.max_run_seconds, "infinite")),
    Field("L", "defaulttime", "DEFAULTTIME", lambda it: time_limit(it[0].partition.policy.default_run_seconds, "n/a")),
    Field("s", "size", "JOB_SIZE", lambda it: _job_size(it[0].partition)),
    Field("p", "prioritytier", "PRIO_TIER", lambda it: it[0].partition.policy.priority),
    Field("M", "preemptmode", "PREEMPT_MODE", lambda it: it[0].partition.preempt_mode),
    Field("T", "statelong", "STATE", lambda it: it[0].state),
    Field("t", "statecompact", "STATE", lambda it: SHORT.get(it[0].state, it[0].state)),
    Field("n", "nodehost", "HOSTNAMES", lambda it: it[0].name),
    Field("o", "nodeaddr", "NODE_ADDR", lambda it: it[0].name),
    Field("c", "cpus", "CPUS", lambda it: it[0].cores),
    Field("m", "memory", "MEMORY", lambda it: it[0].memory_mib()),
    Field("", "allocmem", "ALLOCMEM", lambda it: it[0].memory_mib("heldMemoryMib")),
    Field("G", "gres", "GRES", lambda it: it[0].gres()),
    Field("", "gresused", "GRES_USED", lambda it: it[0].gres("heldChips")),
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
