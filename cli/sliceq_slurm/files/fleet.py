"""A fleet file from Slurm's configuration."""

from pathlib import Path

import yaml

from sliceq.model import limits
from sliceq.model.errors import SliceqError
from sliceq.parsing.documents import Invalid, validate
from sliceq.parsing.files import Imported
from sliceq.parsing.fleet import FleetDocument
from sliceq_slurm.files.access import Access
from sliceq_slurm.files.accounts import groups_and_projects
from sliceq_slurm.files.conf_lines import read_lines, seconds_of, value_of
from sliceq_slurm.files.dump import read_dump
from sliceq_slurm.files.gres import GresConf
from sliceq_slurm.files.omissions import Omissions
from sliceq_slurm.files.pools import find_pools, pool_settings
from sliceq_slurm.files.qos import qos_of
from sliceq_slurm.files.queues import queues_of
from sliceq_slurm.files.slurm_conf import Cluster, read_cluster
from sliceq_slurm.files.topology import read_places
from sliceq_slurm.files.unused import list_unused_of_nodes, list_unused_settings
from sliceq_slurm.files.writing import Ids, without_unset


def import_fleet(conf: Path, topology: Path | None, gres: Path | None, accounts: Path | None) -> Imported:
    omissions = Omissions()
    cluster = read_cluster(read_lines(conf), omissions)
    name = value_of(cluster.settings, "clustername").lower()
    places = read_places(read_lines(topology, name), omissions) if topology else None
    pools = find_pools(cluster, GresConf(read_lines(gres, name) if gres else [], len(cluster.nodes)), omissions)
    if not pools:
        why = "; ".join(omissions.lines()) or "it needs NodeName and PartitionName lines"
        raise SliceqError(f"{conf}: no host can be carried over: {why}")
    dump = read_dump(accounts, name) if accounts else None
    access = Access(dump, omissions)
    location = without_unset(
        usageHalfLifeSeconds=_half_life(cluster),
        pools={each: pool_settings(pool, cluster, places, omissions) for each, pool in pools.items()},
        queues=queues_of(cluster, pools, dump.qos if dump else {}, access, omissions),
    )
    if dump:
        location["qos"] = qos_of(dump, cluster, pools, access, omissions)
        location |= groups_and_projects(dump, cluster, pools, omissions)
    list_unused_of_nodes(cluster, {host for pool in pools.values() for host in pool.hosts}, places or {}, omissions)
    list_unused_settings(cluster, topology is not None, dump is not None, omissions)
    document = {"locations": {Ids().free(name or "cluster"): location}}
    try:
        validate(FleetDocument, document).to_fleets()
    except Invalid as error:
        raise SliceqError(f"{conf}: the fleet would be refused: {error}") from None
    return Imported(yaml.safe_dump(document, sort_keys=False, default_flow_style=None, width=120), omissions.lines())


def _half_life(cluster: Cluster) -> int | None:
    """Slurm's 0 means that use never fades, and ours that it does at once."""
    seconds = seconds_of(cluster.settings, "prioritydecayhalflife")
    return limits.DURATION_SECONDS if seconds == 0 else seconds
