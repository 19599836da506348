"""Which pool each host of a Slurm cluster goes to. Partitions may overlap and mix hardware; pools may not."""

import math
from typing import NamedTuple

from sliceq.model import limits
from sliceq_slurm.files.gres import GresConf, is_mig
from sliceq_slurm.files.omissions import Omissions
from sliceq_slurm.files.slurm_conf import Cluster, Partition, cores_of

_USUAL_PART_OF_THE_CORES = 4


class Hardware(NamedTuple):
    chips: int
    gpu: str | None = None
    """Its type, which may be empty. None means that the chips are cores."""


class Draft(NamedTuple):
    """A pool that has no name yet."""

    partition: Partition
    """Whose limits it has."""
    hardware: Hardware
    hosts: list[str]
    is_invented: bool = False
    """Its cores are those of GPU hosts, and no partition set them aside."""


def draft_pools(cluster: Cluster, gres: GresConf, cpu_cores: int | None, omissions: Omissions) -> list[Draft]:
    """The default partition's come first."""
    hardware = {host: found for host in cluster.nodes if (found := _hardware(host, cluster, gres, omissions))}
    offers: dict[str, list[Partition]] = {host: [] for host in hardware}
    for partition in cluster.partitions:
        for host in partition.hosts:
            offers.get(host, []).append(partition)
    has_gpus = {host for host, found in hardware.items() if found.gpu is not None}
    for_gpus = {p.name for p in cluster.partitions if has_gpus.issuperset(filter(hardware.__contains__, p.hosts))}
    drafts: dict[tuple[str, Hardware], Draft] = {}
    givers: dict[str, Partition] = {}

    def add(partition: Partition, found: Hardware, host: str) -> None:
        drafts.setdefault((partition.name, found), Draft(partition, found, [])).hosts.append(host)

    for host, found in hardware.items():
        if not offers[host]:
            omissions.add("in no partition, so in no pool", host)
            continue
        home, *others = sorted(offers[host], key=lambda p: _preference(p, host in has_gpus, p.name in for_gpus))
        cores = cores_of(cluster.nodes[host])
        if host not in has_gpus:
            add(home, Hardware(min(cores, home.cores_per_host or cores)), host)
        else:
            add(home, found, host)
            capped = [p for p in others if 0 < (p.cores_per_host or 0) < min(cores, limits.CORES_PER_HOST)]
            if home.cores_per_host is not None:
                omissions.add(f"MaxCPUsPerNode of partition {home.name}; GPUs share the cores that are left", host)
            if capped and home.cores_per_host is None and cpu_cores is None:
                add(capped[0], Hardware(capped[0].cores_per_host or 0), host)
                others.remove(capped[0])
            else:
                givers[host] = home
        for other in others:
            omissions.add(f"partition {other.name}; a host is in one pool, here that of {home.name}", host)
    ordered = sorted(drafts.values(), key=lambda draft: not draft.partition.is_default)
    spare = {host: cores_of(cluster.nodes[host]) - hardware[host].chips for host in givers}
    return ordered + _shared_cores(cluster, givers, spare, cpu_cores, omissions)


def _hardware(host: str, cluster: Cluster, gres: GresConf, omissions: Omissions) -> Hardware | None:
    node = cluster.nodes[host]
    if "state" in node and node["state"].value.upper() == "FUTURE":
        omissions.add("State=FUTURE, so in no pool", host)
        return None
    gpus, cores = gres.gpus_of(host, node, omissions), cores_of(node)
    if is_mig(gpus):
        omissions.add("GPUs split with MIG, so in no pool; the agent grants whole GPUs", host)
        return None
    if gpus.total() > limits.CHIPS_PER_HOST or not (gpus or 0 < cores <= limits.CORES_PER_HOST):
        most = f"1 to {limits.CHIPS_PER_HOST} GPUs or {limits.CORES_PER_HOST} cores"
        omissions.add(f"in no pool, since a host has {most}", host)
        return None
    if len(gpus) > 1:
        omissions.add(f"the choice between {' and '.join(sorted(gpus))}; a request gets any GPUs of its host", host)
    return Hardware(gpus.total(), "+".join(sorted(gpus))) if gpus else Hardware(cores)


def _longest(partition: Partition) -> float:
    return math.inf if partition.max_seconds is None else partition.max_seconds


def _preference(partition: Partition, has_gpus: bool, is_for_gpus: bool) -> tuple[float, ...]:
    """The least wins. With the longest limit, a job that could run on the host before still can."""
    return (
        not partition.is_up,
        has_gpus and partition.cores_per_host is not None,
        has_gpus and not is_for_gpus,
        -_longest(partition),
        not partition.is_default,
        -len(partition.hosts),
    )


def _shared_cores(
    cluster: Cluster, givers: dict[str, Partition], spare: dict[str, int], asked: int | None, omissions: Omissions
) -> list[Draft]:
    """One pool of the cores that GPU hosts give. Each keeps at least a core for each GPU."""
    parts = {host: cores_of(cluster.nodes[host]) // _USUAL_PART_OF_THE_CORES for host in givers}
    usual = min((part for host, part in parts.items() if 0 < part <= spare[host]), default=1)
    cores = min(usual, limits.CORES_PER_HOST) if asked is None else asked
    if cores == 0:
        return []
    hosts = [host for host in givers if cores <= spare[host]]
    if poor := [host for host in givers if cores > spare[host]]:
        omissions.add(f"work without GPUs; too few cores to give {cores} to a cpu pool", *poor)
    if hosts and asked is None:
        instead = f"each gives {cores} to a cpu pool, which --cpu-cores changes"
        omissions.add(f"sharing all cores between jobs with and without GPUs; {instead}", *hosts)
    return [Draft(max((givers[host] for host in hosts), key=_longest), Hardware(cores), hosts, True)] if hosts else []
