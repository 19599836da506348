"""A qos for each of Slurm's, and what a partition's QOS adds to its queue."""

from collections import Counter

from sliceq.model import limits
from sliceq_slurm.files.access import Access
from sliceq_slurm.files.conf_lines import Line, items_of, limit_of, seconds_of, value_of
from sliceq_slurm.files.dump import ROOT, USUAL_QOS, Association, Dump
from sliceq_slurm.files.omissions import Omissions, Rank, Remark
from sliceq_slurm.files.pools import Pool
from sliceq_slurm.files.preemption import qos_preemption
from sliceq_slurm.files.slurm_conf import Cluster
from sliceq_slurm.files.tres import amounts_of, chips_by_pool
from sliceq_slurm.files.unused import list_unused_limits
from sliceq_slurm.files.writing import Settings, without_unset

_CARRIED = {"priority", "preempt", "preemptmode", "gracetime", "flags", "maxjobs", "maxsubmitjobs"}
_CARRIED |= {"maxtresperjob", "maxtresperuser", "maxwalldurationperjob"}
_JOB_COUNTS = ("maxjobs", "maxsubmitjobs", "grpjobs", "grpsubmitjobs", "maxjobspa", "maxsubmitjobspa")
_FLAGS = {
    "partitiontimelimit": (Rank.HIGH, "running past a partition's MaxTime; raise the queue's `maxRunSeconds`"),
    "partitionmaxnodes": (Rank.HIGH, "going past a partition's MaxNodes; raise the queue's `maxHosts`"),
    "overpartqos": (Rank.HIGH, "overriding a partition's QOS; the limits of both apply, so raise the queue's"),
    "relative": (Rank.HIGH, "limits as percentages; they were read as counts, so correct them"),
}


def qos_of(dump: Dump, cluster: Cluster, pools: dict[str, Pool], access: Access, omissions: Omissions) -> Settings:
    default = _default(dump, access, omissions)
    names = list(dict.fromkeys([*dump.qos, *sorted(access.projects_with_qos)]))
    if len(names) > limits.QUEUES:
        raise dump.accounts[ROOT].title.wrong(f"has {len(names)} QOS, which is past the limit of {limits.QUEUES}")
    preemption = qos_preemption({name: dump.qos.get(name, {}) for name in names}, cluster, omissions)
    table = {}
    for name in names:
        line, remark = dump.qos.get(name, {}), omissions.about("qos", name)
        if name not in dump.qos and not (dump.qos and name == USUAL_QOS):  # a dump leaves out an unchanged `normal`
            instead = "copy them from `sacctmgr show qos` to its entry under `qos`"
            remark(Rank.HIGH, f"its limits, priority and preemption, which this dump lacks; {instead}")
        list_unused_limits(line, _CARRIED, remark)
        for flag in items_of(line, "flags"):
            if flag.lower() != "denyonlimit":
                remark(*_FLAGS.get(flag.lower(), (Rank.LOW, f"the flag {flag}, which has no counterpart")))
        projects = [] if takes_no_jobs(line) else access.projects_with_qos.get(name, [])
        table[name] = without_unset(
            default=True if name == default else None,
            priority=_priority(line, cluster, remark),
            projects=None if projects and len(projects) == len(access.projects) else list(projects),
            **preemption.get(name, {}),
            **qos_limits(line, pools, remark),
        )
    return table


def _priority(line: Line, cluster: Cluster, remark: Remark) -> int | None:
    priority = limit_of(line, "priority") or None
    if priority and not cluster.outweighs_fair_share("qos"):
        remark(Rank.MEDIUM, "Priority, which weighed less than fair share; with `priority` it would always go first")
        return None
    return priority


def takes_no_jobs(line: Line) -> bool:
    return any(limit_of(line, key) == 0 for key in _JOB_COUNTS)


def qos_limits(line: Line, pools: dict[str, Pool], remark: Remark) -> Settings:
    per_job = amounts_of(line, "maxtresperjob")
    for resource in per_job:
        if resource != "node":
            remark(Rank.MEDIUM, f"{line['maxtresperjob'].key} of {resource}; use `maxHosts` or `perOwner.chips`")
    per_owner = without_unset(
        chips=chips_by_pool(line, "maxtresperuser", pools, remark) or None,
        running=limit_of(line, "maxjobs") or None,
        queued=limit_of(line, "maxsubmitjobs") or None,
    )
    return {
        "maxRunSeconds": seconds_of(line, "maxwalldurationperjob") or None,
        "maxHosts": per_job.get("node") or None,
        "perOwner": per_owner or None,
    }


def _default(dump: Dump, access: Access, omissions: Omissions) -> str | None:
    """A location has one default, so it is the one that most projects have."""
    defaults = {
        name: {_default_of(each) for each in dump.accounts[name].users or [dump.accounts[name]]}
        for name in access.projects
    }
    counts = Counter(qos for name in defaults for qos in sorted(defaults[name] & access.qos_of[name]))
    if not counts:
        return None
    default = counts.most_common(1)[0][0]
    for name, own in defaults.items():
        remark = omissions.about("account", name)
        if default not in access.qos_of[name]:
            remark(Rank.HIGH, f"a default qos, since it may not use {default}; its jobs need `--qos` or SBATCH_QOS")
        elif own != {default}:
            remark(Rank.MEDIUM, f"its DefaultQOS; jobs get {default}, unless they have `--qos` or SBATCH_QOS")
    return default


def _default_of(member: Association) -> str:
    """As in Slurm: DefaultQOS, or else its only one, or else `normal`."""
    only = min(member.qos) if len(member.qos) == 1 else USUAL_QOS
    return value_of(member.inherited("defaultqos"), "defaultqos").lower() or only
