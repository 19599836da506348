"""What a slurm.conf says of nodes and partitions, as Slurm reads it."""

from collections import defaultdict
from dataclasses import dataclass, field

from sliceq.model import limits
from sliceq.model.errors import quoted
from sliceq.model.slurm import slurm_seconds
from sliceq.parsing.typed_times import NO_LIMIT
from sliceq_slurm.files.conf_lines import Line, Setting, facts_in, value_of
from sliceq_slurm.files.omissions import Omissions

_SYNONYMS = {"procs": "cpus", "feature": "features"}
CORE_FACTORS = ("boards", "sockets", "socketsperboard", "corespersocket", "threadspercore")
_NEVER_FIRST = {"cpus", *CORE_FACTORS, "gres", "features", "realmemory", "state", "nodes", "maxtime", "defaulttime"}


@dataclass
class Partition:
    name: str
    line: Line
    hosts: list[str]
    max_seconds: int | None
    default_seconds: int | None
    cores_per_host: int | None

    @property
    def is_default(self) -> bool:
        return value_of(self.line, "default").lower() in ("yes", "true", "up", "1")

    @property
    def is_up(self) -> bool:
        return value_of(self.line, "state").lower() in ("", "up")


@dataclass
class Cluster:
    settings: Line = field(default_factory=dict)
    nodes: dict[str, Line] = field(default_factory=dict)
    """By host, with the defaults filled in."""
    partitions: list[Partition] = field(default_factory=list)


def cores_of(node: Line) -> int:
    """As in Slurm, `CPUs` holds only if it counts the sockets, the cores or the threads."""
    given = {key: node[key].whole() or 1 for key in ("cpus", *CORE_FACTORS) if key in node}
    boards, cores, threads = (given.get(key, 1) for key in ("boards", "corespersocket", "threadspercore"))
    cpus = given.get("cpus", 0)
    inferred = 0 if cpus % (cores * threads) else cpus // (cores * threads)
    sockets = boards * given.get("socketsperboard", 0) or given.get("sockets") or max(boards, inferred)
    return cpus if cpus in (sockets, sockets * cores) else sockets * cores * threads


def items_of(line: Line, key: str) -> list[str]:
    return [item.strip() for item in value_of(line, key).split(",") if item.strip()]


def read_cluster(lines: list[Line], omissions: Omissions) -> Cluster:
    cluster = Cluster()
    defaults: dict[str, Line] = {"nodename": {}, "partitionname": {}}
    partitions: dict[str, Line] = {}
    node_sets: dict[str, Line] = {}
    for written in lines:
        line = {_SYNONYMS.get(key, key): setting for key, setting in written.items()}
        kind, first = next(iter(line.items()))
        if kind in defaults and not first.value:
            raise first.wrong("is empty")
        if kind in defaults and first.value.lower() == "default":
            defaults[kind] |= line
        elif kind == "nodename":
            _add_nodes(cluster, defaults[kind] | line)
        elif kind == "partitionname":
            if first.value in partitions:
                raise first.wrong(f"{first.value} is at {partitions[first.value][kind].place} too; keep one")
            partitions[first.value] = defaults[kind] | line
            first.count_facts(facts_in(partitions[first.value]))
        elif kind == "nodeset":
            node_sets[first.value] = line
        elif kind == "downnodes":
            omissions.add(state_remark(value_of(line, "state") or "DOWN"), *first.hosts())
        elif kind in _NEVER_FIRST or defaults.keys() & line.keys():
            raise first.wrong("a line cannot start with this; does the line before it lack a \\ at its end?")
        else:
            cluster.settings |= line
    members = _members(node_sets, cluster)
    cluster.partitions = [_partition(name, line, cluster, members, omissions) for name, line in partitions.items()]
    return cluster


def state_remark(state: str) -> str:
    return f"State={state.upper()}; here a host takes work whenever its agent runs, until `sliceq host drain`"


def _add_nodes(cluster: Cluster, line: Line) -> None:
    names = line["nodename"]
    hosts = names.hosts()
    names.count_facts(max(1, len(hosts)) * facts_in(line))
    for host in hosts:
        if host in cluster.nodes:
            raise names.wrong(f"{host} is at {cluster.nodes[host]['nodename'].place} too; keep one")
        cluster.nodes[host] = line
    if len(cluster.nodes) > limits.HOSTS_PER_FLEET:
        raise names.wrong(f"past the limit of {limits.HOSTS_PER_FLEET} hosts")


def _listed(line: Line, cluster: Cluster) -> list[str]:
    if value_of(line, "nodes").upper() == "ALL":
        line["nodes"].count_facts(len(cluster.nodes))
        return list(cluster.nodes)
    return line["nodes"].hosts() if "nodes" in line else []


def _members(node_sets: dict[str, Line], cluster: Cluster) -> dict[str, list[str]]:
    having: dict[str, list[str]] = defaultdict(list)
    for host, node in cluster.nodes.items():
        for feature in items_of(node, "features"):
            having[feature].append(host)
    members = {}
    for name, line in node_sets.items():
        line["nodeset"].count_facts(len(featured := having[value_of(line, "features")]))
        members[name] = _listed(line, cluster) + featured
    return members


def _partition(name: str, line: Line, cluster: Cluster, sets: dict[str, list[str]], omissions: Omissions) -> Partition:
    listed = _listed(line, cluster)
    line["partitionname"].count_facts(sum(len(sets.get(each, ())) for each in listed))
    hosts = dict.fromkeys(host for each in listed for host in sets.get(each, [each]))
    if unknown := [host for host in hosts if host not in cluster.nodes]:
        omissions.add(f"in partition {name}, but in no NodeName line", *unknown)
    is_capped = value_of(line, "maxcpuspernode").lower() not in ("", *NO_LIMIT)
    return Partition(
        name,
        line,
        [host for host in hosts if host in cluster.nodes],
        _time_limit(line.get("maxtime")),
        _time_limit(line.get("defaulttime")),
        line["maxcpuspernode"].whole() if is_capped else None,
    )


def _time_limit(setting: Setting | None) -> int | None:
    """Slurm rounds it up to a minute."""
    if setting is None or setting.value.lower() in (*NO_LIMIT, "none", "-1"):
        return None
    seconds = slurm_seconds(setting.value)
    if seconds is None or seconds > limits.DURATION_SECONDS:
        raise setting.wrong(f"{quoted(setting.value)} is not a time such as 30, 12:00:00, 2-00:00:00 or UNLIMITED")
    return -(-seconds // 60) * 60
