"""Who may use a partition. A queue knows only projects, so what cannot be said in those closes it."""

from collections.abc import Callable

from sliceq.model.names import is_project
from sliceq_slurm.files.conf_lines import is_yes, items_of, limit_of, value_of
from sliceq_slurm.files.omissions import Rank
from sliceq_slurm.files.slurm_conf import Partition


def projects_of(partition: Partition, remark: Callable[[Rank, str], None]) -> list[str] | None:
    line = partition.line
    accounts, groups, qos = (
        [each.lower() for each in items_of(line, key) if each.upper() != "ALL" and is_project(each)]
        for key in ("allowaccounts", "allowgroups", "allowqos")
    )
    shut = is_yes(line, "rootonly") or is_yes(line, "reqresv") or not partition.is_up or limit_of(line, "maxnodes") == 0
    if not shut and (accounts or groups):
        if groups:
            remark(Rank.HIGH, "AllowGroups; it is open to the projects that its queue lists, so check their members")
        return accounts or groups
    if shut or qos or is_yes(line, "hidden") or value_of(line, "denyaccounts"):
        remark(Rank.HIGH, "it is closed to all; list those who may use it under `projects`")
        return []
    return None
