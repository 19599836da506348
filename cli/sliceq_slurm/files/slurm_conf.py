"""What a slurm.conf says of nodes and partitions, as Slurm reads it."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property

from sliceq.model import limits
from sliceq_slurm.files.conf_lines import Line, facts_in, is_yes, items_of, limit_of, seconds_of, value_of
from sliceq_slurm.files.omissions import Omissions, Rank

_SYNONYMS = {"procs": "cpus", "feature": "features", "shared": "oversubscribe"}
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
    def tier(self) -> int:
        return self._priority("prioritytier")

    @property
    def job_factor(self) -> int:
        return self._priority("priorityjobfactor")

    def _priority(self, key: str) -> int:
        """The older `Priority` stands for both, and wins."""
        return next((self.line[each].whole() for each in ("priority", key) if each in self.line), 1)

    @property
    def is_exclusive(self) -> bool:
        return value_of(self.line, "oversubscribe").upper() == "EXCLUSIVE"


@dataclass
class Cluster:
    settings: Line = field(default_factory=dict)
    nodes: dict[str, Line] = field(default_factory=dict)
    """By host, with the defaults filled in."""
    partitions: list[Partition] = field(default_factory=list)

    @cached_property
    def default_partition(self) -> Partition | None:
        """As in Slurm, the last of several wins."""
        return next((each for each in reversed(self.partitions) if is_yes(each.line, "default")), None)

    @property
    def select_type(self) -> str:
        return value_of(self.settings, "selecttype").lower().removeprefix("select/")

    @property
    def preempts_by(self) -> str:
        """`partition_prio`, `qos`, or neither."""
        is_on = self.preempt_mode() != "OFF"
        return value_of(self.settings, "preempttype").lower().removeprefix("preempt/") if is_on else ""

    def preempt_mode(self, own: str = "") -> str:
        """What befalls a job of a partition or QOS that has this mode, or that leaves it to the cluster."""
        words = [word.strip() for word in f"{own},{value_of(self.settings, 'preemptmode')}".upper().split(",")]
        return next((word for word in words if word in ("OFF", "CANCEL", "REQUEUE", "SUSPEND")), "OFF")

    def outweighs_fair_share(self, factor: str) -> bool:
        """Slurm adds up a job's factors. Here one either ranks before fair share, or does not count."""
        own, share = (limit_of(self.settings, f"priorityweight{each}") or 0 for each in (factor, "fairshare"))
        return own >= max(1, share) and value_of(self.settings, "prioritytype").lower() != "priority/basic"


def cores_of(node: Line) -> int:
    """As in Slurm, `CPUs` holds only if it counts the sockets, the cores or the threads."""
    given = {key: node[key].whole() or 1 for key in ("cpus", *CORE_FACTORS) if key in node}
    boards, cores, threads = (given.get(key, 1) for key in ("boards", "corespersocket", "threadspercore"))
    cpus = given.get("cpus", 0)
    inferred = 0 if cpus % (cores * threads) else cpus // (cores * threads)
    sockets = boards * given.get("socketsperboard", 0) or given.get("sockets") or max(boards, inferred)
    return cpus if cpus in (sockets, sockets * cores) else sockets * cores * threads


def usable_cores(node: Line) -> int:
    """Less those that are kept for the system. CoreSpecCount counts cores, each of which may be several CPUs."""
    cpus, threads = cores_of(node), limit_of(node, "threadspercore") or 1
    if items_of(node, "cpuspeclist"):
        return cpus - len(node["cpuspeclist"]._replace(value=f"cpu[{node['cpuspeclist'].value}]").hosts())
    counts_threads = cores_of({key: each for key, each in node.items() if key != "cpus"}) <= cpus
    return cpus - (limit_of(node, "corespeccount") or 0) * (threads if counts_threads else 1)


def memory_for_jobs(node: Line) -> int | None:
    """In MiB. None if the file does not say: Slurm then assumes 1."""
    mib = (limit_of(node, "realmemory") or 0) - (limit_of(node, "memspeclimit") or 0)
    return mib if mib > 1 else None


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
            omissions.add(Rank.HIGH, state_remark(value_of(line, "state") or "DOWN"), *first.hosts())
        elif kind in _NEVER_FIRST or defaults.keys() & line.keys():
            raise first.wrong("a line cannot start with this; does the line before it lack a \\ at its end?")
        else:
            cluster.settings |= line
    members = _members(node_sets, cluster)
    cluster.partitions = [_partition(name, line, cluster, members, omissions) for name, line in partitions.items()]
    return cluster


def default_memory(line: Line) -> tuple[str, int] | None:
    """The key that holds, and its MiB. As in Slurm, the one for a node wins, even if it is only inherited."""
    return next(((key, mib) for key in ("defmempernode", "defmempercpu") if (mib := limit_of(line, key))), None)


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
        omissions.add(Rank.HIGH, "in a partition, but in no NodeName line; add that line, and import again", *unknown)
    return Partition(
        name,
        line,
        [host for host in hosts if host in cluster.nodes],
        seconds_of(line, "maxtime"),
        seconds_of(line, "defaulttime"),
        limit_of(line, "maxcpuspernode"),
    )
