"""A queue for each partition."""

from collections.abc import Callable

from sliceq.model import limits
from sliceq.model.errors import some
from sliceq.model.sizes import ALL, memory_text
from sliceq.parsing.host_ranges import compact
from sliceq_slurm.files.access import projects_of
from sliceq_slurm.files.conf_lines import items_of, limit_of, value_of
from sliceq_slurm.files.omissions import Omissions, Rank
from sliceq_slurm.files.pools import Pool
from sliceq_slurm.files.slurm_conf import Cluster, Partition, memory_for_jobs
from sliceq_slurm.files.writing import Ids, Settings, least, without_unset

Remark = Callable[[Rank, str], None]


def queues_of(cluster: Cluster, pools: dict[str, Pool], omissions: Omissions) -> dict[str, Settings]:
    pool_of = {host: name for name, pool in pools.items() for host in pool.hosts}
    partitions = [each for each in cluster.partitions if not pool_of.keys().isdisjoint(each.hosts)]
    if len(partitions) > limits.QUEUES:
        raise partitions[-1].line["partitionname"].wrong(f"past the limit of {limits.QUEUES} partitions with hosts")
    for name in {each.name: None for each in cluster.partitions}.keys() - {each.name for each in partitions}:
        omissions.add(Rank.LOW, "no host to carry over, so no queue; add one once it has hosts", name, kind="partition")
    priorities, rivals = _priorities(cluster, partitions), _rivals(cluster, partitions)
    queues, ids = {}, Ids()
    for partition in partitions:

        def remark(rank: Rank, text: str, name: str = partition.name) -> None:
            omissions.add(rank, text, name, kind="partition")

        if (name := ids.free(partition.name)) != partition.name:
            remark(Rank.HIGH, f"its name, which no queue can have; use {name}")
        hosts = [host for host in partition.hosts if host in pool_of]
        own_pools = {pool_of[host]: pools[pool_of[host]] for host in hosts}
        queues[name] = without_unset(
            hosts=None if value_of(partition.line, "nodes").upper() == "ALL" else compact(hosts),
            default=True if partition is cluster.default_partition else None,
            priority=priorities.get(partition.name),
            projects=projects_of(partition, remark),
            **_preemption(partition, cluster, rivals.get(partition.name, []), remark),
            **_limits(partition, remark),
            **_defaults(partition, cluster, own_pools, remark),
        )
    if not any("default" in queue for queue in queues.values()):
        omissions.add(Rank.MEDIUM, "no partition is the default, so each job must name one; or set `default: true`")
    return queues


def _priorities(cluster: Cluster, partitions: list[Partition]) -> dict[str, int]:
    """PriorityTier as it is, unless PriorityJobFactor has to part partitions of one tier. None if all are equal."""
    counts = cluster.outweighs_fair_share("partition")
    ranks = {each.name: (each.tier, each.job_factor * counts) for each in partitions}
    order = sorted(set(ranks.values()))
    if len(order) == 1:
        return {}
    if len(order) == len({tier for tier, _ in order}):
        return {name: tier for name, (tier, _) in ranks.items()}
    return {name: 10 * (1 + order.index(rank)) for name, rank in ranks.items()}


def _rivals(cluster: Cluster, partitions: list[Partition]) -> dict[str, list[Partition]]:
    """For each, the others that have one of its hosts. Only preemption by partition needs them."""
    if cluster.preempts_by != "partition_prio":
        return {}
    hosts = {each.name: set(each.hosts) for each in partitions}
    return {
        each.name: [o for o in partitions if o is not each and not hosts[o.name].isdisjoint(hosts[each.name])]
        for each in partitions
    }


def _preemption(partition: Partition, cluster: Cluster, rivals: list[Partition], remark: Remark) -> Settings:
    mode = cluster.preempt_mode(value_of(partition.line, "preemptmode"))
    if mode == "OFF" or not any(rival.tier > partition.tier for rival in rivals):
        return {}
    settings = spot_settings(mode, limit_of(partition.line, "gracetime"), remark)
    safe = [each for each in rivals if cluster.preempt_mode(value_of(each.line, "preemptmode")) == "OFF"]
    if settings and (new := [each.name for each in safe if each.tier <= partition.tier]):
        remark(
            Rank.HIGH, f"being safe from {some(new)}; any work that is not spot preempts it, unless you remove `tier`"
        )
    if settings and (lower := [each.name for each in rivals if each.tier < partition.tier and each not in safe]):
        remark(Rank.MEDIUM, f"preempting {some(lower)}; spot never preempts spot, so remove its `tier` if it must")
    return settings


def spot_settings(mode: str, grace_seconds: int | None, remark: Remark) -> Settings:
    """For a partition or a QOS that others may preempt. Work that Slurm only suspended must not be ended."""
    if mode not in ("REQUEUE", "CANCEL"):
        remark(Rank.HIGH, f"PreemptMode={mode}, so others now wait for its jobs; with `tier: spot` they would end them")
        return {}
    if mode == "CANCEL":
        remark(Rank.MEDIUM, "PreemptMode=CANCEL; a batch job is queued again, unless it has `--no-requeue`")
    return without_unset(tier="spot", noticeSeconds=grace_seconds or None)


def _limits(partition: Partition, remark: Remark) -> Settings:
    most, usual = partition.max_seconds or None, partition.default_seconds or None
    if usual and most and usual > most:
        remark(Rank.LOW, "DefaultTime, which is longer than MaxTime; jobs with no time get `maxRunSeconds`")
    return {
        "maxRunSeconds": most,
        "defaultRunSeconds": None if usual and most and usual >= most else usual,
        "maxHosts": limit_of(partition.line, "maxnodes") or None,
        "maxCoresPerHost": min(partition.cores_per_host or 0, limits.CORES_PER_HOST) or None,
    }


def _defaults(partition: Partition, cluster: Cluster, pools: dict[str, Pool], remark: Remark) -> Settings:
    """The partition's, or else the site's. In Slurm, memory for each GPU wins over the other two."""
    lines = (partition.line, cluster.settings)
    has_gpus = any(pool.hardware.gpu is not None for pool in pools.values())
    cores, per_gpu = (
        next(filter(None, (limit_of(line, key) for line in lines)), None) if has_gpus else None
        for key in ("defcpupergpu", "defmempergpu")
    )
    keys = {"defmempercpu": "defaultMemoryPerCore", "defmempernode": "defaultMemoryPerHost"}
    found = ((name, mib) for line in lines for key, name in keys.items() if (mib := limit_of(line, key)))
    memory = next(found, None)
    if partition.is_exclusive or cluster.select_type == "linear":
        remark(
            Rank.MEDIUM, "whole hosts for every job; one that names its memory now shares, unless it is `--exclusive`"
        )
        memory = ("defaultMemoryPerHost", ALL)
    elif per_gpu:
        if memory:
            remark(Rank.LOW, "the default memory of jobs with no GPU; they get their cores' share, or use `--mem`")
        memory = ("defaultMemoryPerChip", per_gpu)
    elif not memory and _counts_memory(cluster) and all(memory_for_jobs(cluster.nodes[h]) for h in partition.hosts):
        memory = ("defaultMemoryPerHost", ALL)
    settings: Settings = {"defaultCoresPerChip": cores and least(cores, limits.CORES_PER_HOST)}
    return settings | ({memory[0]: memory_text(memory[1])} if memory else {})


def _counts_memory(cluster: Cluster) -> bool:
    """Where Slurm does, a job that has no default gets all of a host's."""
    units = [each.upper() for each in items_of(cluster.settings, "selecttypeparameters")]
    return cluster.select_type.startswith("cons_") and (not units or any(each.endswith("MEMORY") for each in units))
