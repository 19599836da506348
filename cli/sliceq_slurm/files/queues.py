"""A queue for each partition."""

from sliceq.model import limits
from sliceq.model.sizes import ALL, memory_text
from sliceq.parsing.host_ranges import compact
from sliceq_slurm.files.access import Access
from sliceq_slurm.files.conf_lines import Line, items_of, limit_of, value_of
from sliceq_slurm.files.omissions import Omissions, Rank, Remark
from sliceq_slurm.files.pools import Pool
from sliceq_slurm.files.preemption import partition_preemption
from sliceq_slurm.files.qos import qos_limits, takes_no_jobs
from sliceq_slurm.files.slurm_conf import Cluster, Partition, default_memory, memory_for_jobs
from sliceq_slurm.files.unused import list_unused_of_partition
from sliceq_slurm.files.writing import Ids, Settings, least, without_unset

_MEMORY_DEFAULTS = {"defmempercpu": "defaultMemoryPerCore", "defmempernode": "defaultMemoryPerHost"}
_ALL_MEMORY = {"defaultMemoryPerHost": memory_text(ALL)}


def queues_of(
    cluster: Cluster, pools: dict[str, Pool], qos: dict[str, Line], access: Access, omissions: Omissions
) -> dict[str, Settings]:
    pool_of = {host: name for name, pool in pools.items() for host in pool.hosts}
    partitions = _with_hosts(cluster, pool_of, omissions)
    priorities = _priorities(cluster, partitions, omissions)
    preemption = partition_preemption(partitions, cluster, omissions)
    queues, ids = {}, Ids()
    for partition in partitions:
        remark = omissions.about("partition", partition.name)
        if (name := ids.free(partition.name)) != partition.name:
            remark(Rank.HIGH, f"its name, which no queue can have; use {name}")
        hosts = [host for host in partition.hosts if host in pool_of]
        own_pools = {pool_of[host]: pools[pool_of[host]] for host in hosts}
        own_qos = _qos_line(partition, qos, remark)
        queues[name] = without_unset(
            hosts=None if value_of(partition.line, "nodes").upper() == "ALL" else compact(hosts),
            default=True if partition is cluster.default_partition else None,
            priority=priorities.get(partition.name),
            projects=[] if takes_no_jobs(own_qos) else access.projects_of(partition, omissions),
            **preemption.get(partition.name, {}),
            **_limits(partition, qos_limits(own_qos, own_pools, remark), remark),
            **_defaults(partition, cluster, own_pools, remark),
        )
        list_unused_of_partition(partition.line, remark)
    if not any("default" in queue for queue in queues.values()):
        omissions.add(Rank.MEDIUM, "no partition is the default, so each job must name one; or set `default: true`")
    return queues


def _with_hosts(cluster: Cluster, pool_of: dict[str, str], omissions: Omissions) -> list[Partition]:
    partitions: list[Partition] = []
    for partition in cluster.partitions:
        if pool_of.keys().isdisjoint(partition.hosts):
            omissions.about("partition", partition.name)(Rank.MEDIUM, "has no host here; add a queue once it has")
        elif len(partitions) == limits.QUEUES:
            raise partition.line["partitionname"].wrong(f"past the limit of {limits.QUEUES} partitions with hosts")
        else:
            partitions.append(partition)
    return partitions


def _priorities(cluster: Cluster, partitions: list[Partition], omissions: Omissions) -> dict[str, int]:
    """PriorityTier as it is, unless PriorityJobFactor has to part partitions of one tier. Empty if all are equal."""
    ranks = {each.name: (each.tier, each.job_factor) for each in partitions}
    order, tiers = sorted(set(ranks.values())), {tier for tier, _ in ranks.values()}
    if len(order) > len(tiers):
        if cluster.outweighs_fair_share("partition"):
            return {name: 10 * (1 + order.index(rank)) for name, rank in ranks.items()}
        instead = "a queue with a higher `priority` would always go first"
        omissions.add(Rank.MEDIUM, f"PriorityJobFactor, which weighed less than fair share; {instead}")
    return {name: tier for name, (tier, _) in ranks.items()} if len(tiers) > 1 else {}


def _qos_line(partition: Partition, qos: dict[str, Line], remark: Remark) -> Line:
    name = value_of(partition.line, "qos").lower()
    if name not in ("", "n/a", *qos):
        instead = "give --accounts a dump that has QOS lines, or copy them from `sacctmgr show qos` to the queue"
        remark(Rank.HIGH, f"the limits of its QOS; {instead}")
    if takes_no_jobs(line := qos.get(name, {})):
        remark(Rank.HIGH, "its QOS allows no jobs, so it is closed to all; to open it, remove its `projects`")
    return line


def _limits(partition: Partition, of_qos: Settings, remark: Remark) -> Settings:
    most, usual = least(partition.max_seconds or None, of_qos["maxRunSeconds"]), partition.default_seconds or None
    if usual and most and usual > most:
        remark(Rank.LOW, "DefaultTime, which is past its limit; jobs with no time get `maxRunSeconds`")
    return {
        "maxRunSeconds": most,
        "defaultRunSeconds": None if usual and most and usual >= most else usual,
        "maxHosts": least(limit_of(partition.line, "maxnodes") or None, of_qos["maxHosts"]),
        "maxCoresPerHost": min(partition.cores_per_host or 0, limits.CORES_PER_HOST) or None,
        "perOwner": of_qos["perOwner"],
    }


def _defaults(partition: Partition, cluster: Cluster, pools: dict[str, Pool], remark: Remark) -> Settings:
    """The partition's, or else the site's. In Slurm, memory for each GPU wins over the other two."""
    lines = (partition.line, cluster.settings)
    has_gpus = any(pool.hardware.gpu is not None for pool in pools.values())
    cores, per_gpu = (
        next(filter(None, (limit_of(line, key) for line in lines)), 0) if has_gpus else 0
        for key in ("defcpupergpu", "defmempergpu")
    )
    found = default_memory(partition.line) or default_memory(cluster.settings)
    memory = {_MEMORY_DEFAULTS[found[0]]: memory_text(found[1])} if found else {}
    if partition.is_exclusive or cluster.select_type == "linear":
        instead = "a job that names its memory now shares its host, unless it has `--exclusive`"
        remark(Rank.MEDIUM, f"whole hosts for every job; {instead}")
        memory = _ALL_MEMORY
    elif per_gpu:
        if memory:
            remark(Rank.MEDIUM, "the default memory of jobs with no GPU; they get their cores' share, or `--mem`")
        memory = {"defaultMemoryPerChip": memory_text(per_gpu)}
    elif not memory and _counts_memory(partition, cluster):
        instead = "as in Slurm, a job that names none takes all of its host's; set `defaultMemoryPerCore` to share"
        remark(Rank.LOW, f"has no default for memory; {instead}")
        memory = _ALL_MEMORY
    elif not memory:
        instead = "it is held to its share of the host, so use `--mem` or `defaultMemoryPerCore`"
        remark(Rank.MEDIUM, f"unlimited memory for a job that names none; {instead}")
    return {"defaultCoresPerChip": min(cores, limits.CORES_PER_HOST) or None, **memory}


def _counts_memory(partition: Partition, cluster: Cluster) -> bool:
    units = items_of(partition.line, "selecttypeparameters") or items_of(cluster.settings, "selecttypeparameters")
    is_asked = any(each.upper().endswith("MEMORY") for each in units) if units else bool(cluster.select_type)
    return is_asked and any(memory_for_jobs(cluster.nodes[host]) for host in partition.hosts)
