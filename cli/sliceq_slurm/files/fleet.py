"""A fleet file from Slurm's configuration."""

import re
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import yaml

from sliceq.model import limits
from sliceq.model.accelerators import is_tpu
from sliceq.model.constraint import WORD
from sliceq.model.errors import SliceqError, quoted
from sliceq.model.fleet import CPU
from sliceq.model.names import is_id
from sliceq.model.slurm import GPU_ATTRIBUTE, OVERLAP_PREFIX, PARTITION_ATTRIBUTE
from sliceq.parsing.documents import Invalid, validate
from sliceq.parsing.files import Imported
from sliceq.parsing.fleet import FleetDocument
from sliceq.parsing.host_ranges import compact
from sliceq_slurm.files.conf_lines import Line, read_lines, value_of
from sliceq_slurm.files.gres import GresConf
from sliceq_slurm.files.omissions import Omissions
from sliceq_slurm.files.pools import Draft, draft_pools
from sliceq_slurm.files.slurm_conf import CORE_FACTORS, Cluster, cores_of, items_of, read_cluster, state_remark
from sliceq_slurm.files.topology import Place, read_places

_CARRIED_SETTINGS = {"clustername", "schedulertype", "grestypes", "topologyplugin"}
_CARRIED_OF_NODES = {"nodename", "cpus", *CORE_FACTORS, "gres", "features", "state", "nodehostname"}
_CARRIED_OF_PARTITIONS = {"partitionname", "nodes", "default", "maxtime", "defaulttime", "maxcpuspernode", "gracetime"}
_ACCESS = re.compile(r"(allow|deny)(groups|accounts|qos)|rootonly|allocnodes")


def import_fleet(conf: Path, topology: Path | None, gres: Path | None, cpu_cores: int | None) -> Imported:
    omissions = Omissions()
    cluster = read_cluster(read_lines(conf), omissions)
    name = value_of(cluster.settings, "clustername").lower()
    places = read_places(read_lines(topology, name), omissions) if topology else None
    gres_conf = GresConf(read_lines(gres, name) if gres else [], len(cluster.nodes))
    drafts = draft_pools(cluster, gres_conf, cpu_cores, omissions)
    if not drafts:
        why = "; ".join(omissions.lines()) or "it needs NodeName and PartitionName lines"
        raise SliceqError(f"{conf}: no host can be carried over: {why}")
    pools, overlaps = {}, _overlaps(drafts, cluster)
    for pool, draft in _named(drafts, omissions).items():
        racks = _racks(draft, cluster, places, _partitions(pool, draft, overlaps), omissions)
        pools[pool] = _pool(draft, cluster, racks, omissions)
    kept = {host for draft in drafts for host in draft.hosts}
    _list_the_rest_of_nodes(cluster, kept, places, omissions)
    _list_the_rest_of_partitions(cluster, kept, omissions)
    _list_the_rest_of_settings(cluster, topology is not None, omissions)
    document = {"locations": {_Ids().free(name or "cluster"): {"pools": pools}}}
    try:
        validate(FleetDocument, document).to_fleets()
    except Invalid as error:
        raise SliceqError(f"{conf}: the fleet would be refused: {error}") from None
    return Imported(yaml.safe_dump(document, sort_keys=False, default_flow_style=None, width=120), omissions.lines())


class _Ids:
    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._tries: Counter[str] = Counter()

    def free(self, wanted: str) -> str:
        name = stem = re.sub(r"[^A-Za-z0-9_.+-]", "_", wanted)[: limits.ID_LENGTH - 8]
        while name in self._taken or not is_id(name):
            self._tries[stem] += 1
            name = f"{stem}.{self._tries[stem] + 1}"
        self._taken.add(name)
        return name


def _named(drafts: list[Draft], omissions: Omissions) -> dict[str, Draft]:
    """A pool has its partition's name. The pools of a partition of mixed hardware add what tells them apart."""
    real = [draft for draft in drafts if not draft.is_invented]
    pieces = Counter(draft.partition.name for draft in real)
    sizes = Counter((draft.partition.name, draft.hardware.gpu) for draft in real)
    names: dict[str, Draft] = {}
    ids = _Ids()
    for draft in drafts:
        partition, (chips, gpu) = draft.partition.name, draft.hardware
        if draft.is_invented:
            wanted = f"{CPU}-shared" if CPU in pieces else CPU
        elif pieces[partition] == 1 and not is_tpu(partition):
            wanted = partition
        elif gpu is None:
            wanted = f"{partition}-{chips}cores" if sizes[partition, gpu] > 1 else f"{partition}-{CPU}"
        else:
            wanted = f"{partition}-{gpu or 'gpu'}" + f"x{chips}" * (sizes[partition, gpu] > 1)
        name = ids.free(wanted)
        names[name] = draft
        if not draft.is_invented and name != partition:
            why = "a pool's hosts are alike" if pieces[partition] > 1 else "no pool can have that name"
            omissions.add(f"the name {partition}, since {why}; the pool is {name}", *draft.hosts)
    return names


def _pool(draft: Draft, cluster: Cluster, racks: dict[str, Any], omissions: Omissions) -> dict[str, Any]:
    partition, most, usual = draft.partition, draft.partition.max_seconds, draft.partition.default_seconds
    if most == 0:
        omissions.add(f"partition {partition.name}: MaxTime=0; its pool has no limit")
    if usual and most and usual > most:
        omissions.add(f"partition {partition.name}: DefaultTime, which is longer than MaxTime")
    pool = {
        "chip": CPU if draft.hardware.gpu is None else None,
        "chipsPerHost": draft.hardware.chips,
        "driver": {"kind": "agent"},
        "maxRunSeconds": most or None,
        "defaultRunSeconds": usual if usual and not (most and usual >= most) else None,
        "noticeSeconds": (partition.line["gracetime"].whole() or None) if "gracetime" in partition.line else None,
        "backfill": False if value_of(cluster.settings, "schedulertype").lower() == "sched/builtin" else None,
        "racks": racks,
    }
    return {key: value for key, value in pool.items() if value is not None}


def _overlaps(drafts: list[Draft], cluster: Cluster) -> dict[str, list[str]]:
    """For each host, those of its partitions that lost all of their hosts to others."""
    homes, overlaps = {draft.partition.name for draft in drafts}, defaultdict(list)
    for partition in cluster.partitions:
        for host in partition.hosts if partition.is_up and partition.name not in homes else ():
            overlaps[host].append(partition.name)
    return overlaps


def _partitions(pool: str, draft: Draft, overlaps: dict[str, list[str]]) -> dict[str, str]:
    """The attributes by which `sbatch --partition` finds a pool under a name that it does not have."""
    if draft.is_invented:
        return {}
    attributes = {} if pool == draft.partition.name else {PARTITION_ATTRIBUTE: draft.partition.name}
    attributes |= {OVERLAP_PREFIX + name: "true" for host in draft.hosts for name in overlaps.get(host, ())}
    return {name: value for name, value in attributes.items() if _is_label(name) and _is_label(value)}


def _is_label(text: str) -> bool:
    return bool(WORD.fullmatch(text)) and len(text) <= limits.ID_LENGTH


def _attributes(host: str, node: Line, gpu: str | None, omissions: Omissions) -> dict[str, str]:
    attributes = {GPU_ATTRIBUTE: gpu[: limits.ID_LENGTH]} if gpu else {}
    for feature in sorted(set(items_of(node, "features"))):
        if feature in attributes or not _is_label(feature):
            omissions.add(f"the feature {quoted(feature)}, which cannot be an attribute's name here", host)
        else:
            attributes[feature] = "true"
    return attributes


def _racks(
    draft: Draft, cluster: Cluster, places: dict[str, Place] | None, common: dict[str, str], omissions: Omissions
) -> dict[str, Any]:
    """Attributes belong to racks, so hosts with other features are another rack."""
    groups: dict[tuple[Place | None, tuple[tuple[str, str], ...]], list[str]] = {}
    for host in draft.hosts:
        attributes = _attributes(host, cluster.nodes[host], draft.hardware.gpu, omissions)
        groups.setdefault(((places or {}).get(host), tuple(attributes.items())), []).append(host)
    racks: dict[str, Any] = {}
    ids = _Ids()
    draft.partition.line["partitionname"].count_facts(len(groups) * len(common))
    for (place, pairs), hosts in groups.items():
        if place and place.rack in racks:
            omissions.add(f"being in one rack with the rest of {place.rack}, whose features differ", *hosts)
        if places is not None and place is None:
            omissions.add("a rack and a block, since the topology has none for them", *hosts)
        rack = {"hosts": compact(hosts), "block": place and place.block, "attributes": dict(pairs) | common}
        racks[ids.free(place.rack if place else "rack")] = {key: value for key, value in rack.items() if value}
    return racks


def _list_the_rest_of_nodes(
    cluster: Cluster, kept: set[str], places: dict[str, Place] | None, omissions: Omissions
) -> None:
    for host, node in cluster.nodes.items():
        if host not in kept:
            continue
        if value_of(node, "state").upper() not in ("", "UNKNOWN", "IDLE"):
            omissions.add(state_remark(node["state"].value), host)
        if "cpus" in node and node["cpus"].whole() != cores_of(node):
            omissions.add(f"CPUs={node['cpus'].value}; its sockets and cores make {cores_of(node)}, as in Slurm", host)
        if value_of(node, "nodehostname") not in ("", node["nodename"].value):
            omissions.add("NodeHostname; give each agent its NodeName with --host", host)
        for key in node:
            if key not in _CARRIED_OF_NODES:
                omissions.add(node[key].key, host)
    if strangers := [host for host in places or {} if host not in cluster.nodes]:
        omissions.add("in the topology, but in no NodeName line", *strangers)


def _list_the_rest_of_partitions(cluster: Cluster, kept: set[str], omissions: Omissions) -> None:
    for partition in cluster.partitions:
        carried = _CARRIED_OF_PARTITIONS | ({"state"} if partition.is_up else set())
        rest = {key: f"{setting.key}={setting.value}" for key, setting in partition.line.items() if key not in carried}
        if not kept.intersection(partition.hosts):
            omissions.add(f"partition {partition.name}, which has no hosts to carry over")
        elif rest:
            is_guarded = any(
                _ACCESS.fullmatch(key) and partition.line[key].value.upper() not in ("ALL", "NO") for key in rest
            )
            warning = "; any project may use its hosts until the fleet has quotas" * is_guarded
            omissions.add(f"partition {partition.name}: {' '.join(rest.values())}{warning}")


def _list_the_rest_of_settings(cluster: Cluster, has_topology: bool, omissions: Omissions) -> None:
    if not has_topology and re.search("tree|block", value_of(cluster.settings, "topologyplugin").lower()):
        omissions.add("the topology; give topology.conf with --topology")
    if value_of(cluster.settings, "accountingstoragetype").lower().endswith("slurmdbd"):
        omissions.add("accounts, shares, QOS and reservations, which are in Slurm's database; add `projects`")
    # Only their names, since a value may be a password.
    if settings := [setting.key for key, setting in cluster.settings.items() if key not in _CARRIED_SETTINGS]:
        omissions.add(f"the settings {', '.join(settings)}")
