"""What `scontrol show` prints: for each thing, lines of NAME=VALUE."""

import re

from sliceq.model.slurm import node_list
from sliceq_slurm.showing.cells import duration, memory, moment, plain
from sliceq_slurm.showing.jobs import Line
from sliceq_slurm.showing.nodes import Node, time_limit
from sliceq_slurm.showing.queue import tres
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
        {"Partition": job.pool, "Reservation": job.reservation},
        {"NodeList": line.nodes or _NULL},
        {"BatchHost": job.hosts[0] if job.hosts else None},
        {"NumNodes": job.host_count, "NumCPUs": line.cores, "NumTasks": job.slurm.tasks or 1},
        {"TRES": tres(line)},
        {"MinMemoryNode": memory(job.slurm.memory_mib)},
        {"Command": job.slurm.script or _NULL},
        {"WorkDir": job.workdir},
        {"Comment": job.slurm.comment},
        {"SystemComment": job.message},
        {"StdErr": line.file(job.error or job.output) or None},
        {"StdOut": line.file(job.output) or None},
        {"SliceqName": job.name},
    ]


def of_node(parts: list[Node]) -> Record:
    """`parts` are one host in each of its pools."""
    node = min(parts, key=lambda each: each.pool.is_cpu)
    held, pool = node.host["heldChips"], node.pool
    gpus = ["" if pool.is_cpu else f",gres/gpu={chips}" for chips in (pool.chips, held)]
    cores, held_cores = sum(each.cores for each in parts), sum(each.held_cores for each in parts)
    mib = sum(each.pool.memory_mib or 0 for each in parts)
    held_mib = sum((each.pool.memory_mib or 0) * each.host["heldChips"] // each.pool.chips for each in parts)
    return [
        {"NodeName": node.name},
        {"CPUAlloc": held_cores, "CPUTot": cores},
        {"AvailableFeatures": node.features},
        {"Gres": node.gres(pool.chips)},
        {"NodeAddr": node.name, "NodeHostName": node.name},
        {"RealMemory": mib, "AllocMem": held_mib},
        {"State": _NODE_STATES.get(node.state, node.state.upper())},
        {"Partitions": ",".join(each.pool.name for each in parts)},
        {"CfgTRES": f"cpu={cores},mem={memory(mib or None)}{gpus[0]}"},
        {"AllocTRES": f"cpu={held_cores}{gpus[1] if held else ''}" if held or held_cores else ""},
        {"Reason": None if node.host["state"] == "UP" else node.reason},
    ]


def of_partition(nodes: list[Node]) -> Record:
    pool, cores = nodes[0].pool, sum(node.cores for node in nodes)
    gpus = "" if pool.is_cpu else f",gres/gpu={pool.chips * len(nodes)}"
    return [
        {"PartitionName": pool.name},
        {"Default": "YES" if nodes[0].is_default else "NO"},
        {"MaxNodes": "UNLIMITED", "MaxTime": time_limit(pool, "UNLIMITED", True)},
        {"Nodes": node_list(node.name for node in nodes)},
        {"State": "UP" if pool.runs_jobs else "INACTIVE", "TotalCPUs": cores, "TotalNodes": len(nodes)},
        {"TRES": f"cpu={cores},mem={memory((pool.memory_mib or 0) * len(nodes))},node={len(nodes)}{gpus}"},
    ]


def text_of(record: Record, on_one_line: bool) -> str:
    """Free text, such as a job's name, cannot pass for one of the record's keys."""
    a_key = re.compile(rf"\b({'|'.join(key for line in record for key in line)})=")

    def pair(key: str, value: object) -> str:
        return f"{key}=" + a_key.sub(r"\1?", plain(str(value)))

    lines = (" ".join(pair(*each) for each in line.items() if each[1] is not None) for line in record)
    kept = [line for line in lines if line]
    return " ".join(kept) if on_one_line else "\n   ".join(kept) + "\n"
