"""A fleet file from Slurm's configuration."""

from pathlib import Path

import yaml

from sliceq.model.errors import SliceqError
from sliceq.parsing.documents import Invalid, validate
from sliceq.parsing.files import Imported
from sliceq.parsing.fleet import FleetDocument
from sliceq_slurm.files.conf_lines import read_lines, seconds_of, value_of
from sliceq_slurm.files.gres import GresConf
from sliceq_slurm.files.omissions import Omissions
from sliceq_slurm.files.pools import find_pools, pool_settings
from sliceq_slurm.files.queues import queues_of
from sliceq_slurm.files.slurm_conf import read_cluster
from sliceq_slurm.files.topology import read_places
from sliceq_slurm.files.unused import list_unused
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
    location = without_unset(
        usageHalfLifeSeconds=seconds_of(cluster.settings, "prioritydecayhalflife") or None,
        pools={each: pool_settings(pool, cluster, places, omissions) for each, pool in pools.items()},
        queues=queues_of(cluster, pools, omissions),
    )
    list_unused(cluster, {host for pool in pools.values() for host in pool.hosts}, places, omissions)
    document = {"locations": {Ids().free(name or "cluster"): location}}
    try:
        validate(FleetDocument, document).to_fleets()
    except Invalid as error:
        raise SliceqError(f"{conf}: the fleet would be refused: {error}") from None
    return Imported(yaml.safe_dump(document, sort_keys=False, default_flow_style=None, width=120), omissions.lines())
