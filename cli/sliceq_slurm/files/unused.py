"""The settings of slurm.conf that the fleet has no place for, and what to use instead."""

from sliceq_slurm.files.omissions import Omissions, Rank
from sliceq_slurm.files.slurm_conf import Cluster
from sliceq_slurm.files.topology import Place


def list_unused(cluster: Cluster, kept: set[str], places: dict[str, Place] | None, omissions: Omissions) -> None:
    # Only their names, since a value may be a password.
    omissions.add(Rank.LOW, "not read", *(setting.key for setting in cluster.settings.values()), kind="settings")
