"""What `scontrol show` prints: for each thing, lines of NAME=VALUE."""

import re

from sliceq.model.sizes import ALL, NO_DEFAULTS
from sliceq.model.slurm import node_list
from sliceq_slurm.showing.cells import duration, memory, moment, plain, tres
from sliceq_slurm.showing.jobs import Line
from sliceq_slurm.showing.nodes import Node, Partition, time_limit
from sliceq_slurm.showing.states import reason_of

Record = list[dict[str, object]]
"""A value of None is left out."""

_NULL = "(null)"
_NODE_STATES = {"draining": "MIXED+DRAIN", "drained": "IDLE+DRAIN"}


def of_job(line: Line) -> Record:
    job = line.job
    limit = duration(line.limit, True) if line.limit else "UNLIMITED"
    return [
        {"JobId": line.number, "ArrayJobId": job.array, "ArrayTaskId": line.task, "JobName": line.name},
        {"UserId": job.owner or "nobody"},
        {"Priority": job.priority, "Nice": -job.priority, "Account": line.account, "QOS": line.qos},
        {"JobState": line.state, "Reason": reason_of(job).replace(" ", "_"), "Dependency": line.dependency or _NULL},
        {"Requeue": int(job.requeue), "Restarts": max(0, job.attempt - 1), "ExitCode": line.exit_code},
        {"RunTime": duration(line.elapsed, True), "TimeLimit": limit},
        {"SubmitTime": moment(job.created, ""), "EligibleTime": moment(job.valid_after or job.created, "")},
        {"StartTime": moment(job.started, "Unknown"), "EndTime": moment(line.end, "Unknown")},
        {"Partition": line.partition, "Reservation": job.reservation},
        {"ReqNodeList": node_list(job.only_hosts) or _NULL, "ExcNodeList": node_list(job.exclude) or _NULL},
        {"NodeList": line.nodes or _NULL},
        {"BatchHost": job.hosts[0] if job.hosts else None},
        {"NumNodes": job.host_count, "NumCPUs": line.cores, "NumTasks": job.slurm.tasks or 1},
        {"TRES": line.tres},
        {"MinCPUsNode": line.cores // job.host_count, "MinMemoryNode": memory(line.least_memory_mib)},
        {"Command": job.slurm.script or _NULL},
        {"WorkDir": job.workdir},
        {"Comment": job.slurm.comment},
        {"SystemComment": job.message},
        {"StdErr": line.file(job.error or job.output) or None},
        {"StdOut": line.file(job.output) or None},
        {"TresPerNode": line.gres},
        {"SliceqName": job.name},
    ]


def of_node(node: Node, partitions: list[str]) -> Record:
    held_mib = node.memory_mib("heldMemoryMib")
    return [
        {"NodeName": node.name},
        {"CPUAlloc": node.held_cores, "CPUTot": node.cores},
        {"AvailableFeatures": node.features},
        {"Gres": node.gres()},
        {"NodeAddr": node.name, "NodeHostName": node.name},
        {"RealMemory": node.memory_mib(), "AllocMem": held_mib},
        {"State": _NODE_STATES.get(node.state, node.state.upper())},
        {"Partitions": ",".join(partitions) or None},
        {"CfgTRES": tres(node.cores, node.memory_mib(), node.gpus(), node.shards)},
        {"AllocTRES": tres(node.held_cores, held_mib, node.gpus("heldChips"))},
        {"Reason": None if node.host["state"] == "UP" else node.reason},
    ]


def of_partition(partition: Partition, nodes: list[Node]) -> Record:
    queue, cores = partition.policy, sum(node.cores for node in nodes)
    usual = queue.defaults or NO_DEFAULTS
    for_gpus = {"DefCpuPerGPU": usual.cores_per_chip, "DefMemPerGPU": usual.memory_per_chip_mib}
    for_a_node = "UNLIMITED" if usual.memory_per_host_mib in (None, ALL) else usual.memory_per_host_mib
    gpus, shards = sum(node.gpus() for node in nodes), sum(node.shards for node in nodes)
    return [
        {"PartitionName": partition.name},
        {"AllowAccounts": "ALL" if queue.projects is None else ",".join(queue.projects) or _NULL},
        {"Default": "YES" if queue.default else "NO"},
        {
            "DefaultTime": time_limit(queue.default_run_seconds, "NONE", True),
            "GraceTime": int(queue.notice_seconds or 0),
            "Hidden": "YES" if partition.is_hidden else "NO",
        },
        {
            "MaxNodes": queue.max_hosts or "UNLIMITED",
            "MaxTime": time_limit(queue.max_run_seconds, "UNLIMITED", True),
            "MaxCPUsPerNode": queue.max_cores_per_host or "UNLIMITED",
        },
        {"Nodes": node_list(node.name for node in nodes) or _NULL},
        {"PriorityTier": queue.priority},
        {"PreemptMode": partition.preempt_mode},
        {"State": "UP" if partition.is_up else "INACTIVE", "TotalCPUs": cores, "TotalNodes": len(nodes)},
        {"JobDefaults": ",".join(f"{key}={value}" for key, value in for_gpus.items() if value) or _NULL},
        {"DefMemPerCPU": usual.memory_per_core_mib} if usual.memory_per_core_mib else {"DefMemPerNode": for_a_node},
        {"TRES": tres(cores, sum(node.memory_mib() for node in nodes), gpus, shards, len(nodes))},
    ]


def text_of(record: Record, on_one_line: bool) -> str:
    """Free text, such as a job's name, cannot pass for one of the record's keys."""
    a_key = re.compile(rf"\b({'|'.join(key for line in record for key in line)})=")

    def pair(key: str, value: object) -> str:
        return f"{key}=" + a_key.sub(r"\1?", plain(str(value)))

    lines = (" ".join(pair(*each) for each in line.items() if each[1] is not None) for line in record)
    kept = [line for line in lines if line]
    return " ".join(kept) if on_one_line else "\n   ".join(kept) + "\n"
