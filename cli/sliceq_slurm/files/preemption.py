"""A partition or a QOS that others may preempt becomes spot."""

from sliceq.model.errors import some
from sliceq_slurm.files.conf_lines import Line, is_yes, items_of, limit_of, value_of
from sliceq_slurm.files.omissions import Omissions, Rank
from sliceq_slurm.files.slurm_conf import Cluster, Partition
from sliceq_slurm.files.writing import Settings, without_unset

Rivals = dict[str, dict[str, bool]]
"""For each, the others that want its hosts, and whether they may preempt it."""


def partition_preemption(partitions: list[Partition], cluster: Cluster, omissions: Omissions) -> dict[str, Settings]:
    if cluster.preempts_by != "partition_prio":
        return {}
    hosts = {each.name: set(each.hosts) for each in partitions}
    # One that is only for upkeep is no reason to make everyone's work preemptible.
    for_users = [each for each in partitions if not (is_yes(each.line, "rootonly") or is_yes(each.line, "reqresv"))]
    rivals = {
        each.name: {
            other.name: other.tier > each.tier
            for other in for_users
            if other is not each and not hosts[other.name].isdisjoint(hosts[each.name])
        }
        for each in partitions
    }
    return _spot("partition", {each.name: each.line for each in partitions}, rivals, cluster, omissions)


def qos_preemption(lines: dict[str, Line], cluster: Cluster, omissions: Omissions) -> dict[str, Settings]:
    if cluster.preempts_by != "qos":
        return {}
    victims = {name: {each.lower() for each in items_of(line, "preempt")} for name, line in lines.items()}
    rivals = {name: {other: name in victims[other] for other in lines if other != name} for name in lines}
    return _spot("qos", lines, rivals, cluster, omissions)


def _spot(
    kind: str, lines: dict[str, Line], rivals: Rivals, cluster: Cluster, omissions: Omissions
) -> dict[str, Settings]:
    """Work that Slurm only suspended must not be ended, so it is not spot."""
    modes = {
        name: cluster.preempt_mode(value_of(line, "preemptmode"))
        for name, line in lines.items()
        if any(rivals[name].values())
    }
    spot = {name for name, mode in modes.items() if mode in ("REQUEUE", "CANCEL")}
    for name, mode in modes.items():
        remark = omissions.about(kind, name)
        if mode == "SUSPEND":
            remark(Rank.HIGH, "PreemptMode=SUSPEND, so others wait for its jobs; with `tier: spot` they would end them")
        if mode == "CANCEL":
            remark(Rank.MEDIUM, "PreemptMode=CANCEL; a batch job is queued again, unless it has `--no-requeue`")
        if name not in spot:
            continue
        if new := [other for other, preempts in rivals[name].items() if not preempts and other not in spot]:
            remark(Rank.HIGH, f"being safe from {some(new)}; all but spot may preempt it, unless you remove `tier`")
        if lost := [other for other, preempts in rivals[name].items() if preempts and other in spot]:
            remark(
                Rank.MEDIUM, f"yielding to {some(lost)}; spot never preempts spot, so remove `tier` from one that must"
            )
    return {name: without_unset(tier="spot", noticeSeconds=limit_of(lines[name], "gracetime") or None) for name in spot}
