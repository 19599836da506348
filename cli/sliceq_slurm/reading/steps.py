"""Where the tasks of one `srun` go within a job, and what each is told."""

from collections.abc import Mapping
from typing import NamedTuple

from sliceq.model import limits
from sliceq.model.slurm import node_list
from sliceq_slurm.errors import Failure
from sliceq_slurm.reading import sizing, values
from sliceq_slurm.reading.arguments import Options
from sliceq_slurm.reading.ids import hosts_in
from sliceq_slurm.reading.variables import Variables, counts

_INHERITED = {
    "SLURM_NTASKS": "ntasks",
    "SLURM_NTASKS_PER_NODE": "ntasks-per-node",
    "SLURM_CPUS_PER_TASK": "cpus-per-task",
    "SRUN_CPUS_PER_TASK": "cpus-per-task",
    "SLURM_GPUS_PER_TASK": "gpus-per-task",
    "SLURM_OPEN_MODE": "open-mode",
    "SLURM_EXPORT_ENV": "export",
    "SRUN_EXPORT_ENV": "export",
    "SLURM_KILL_BAD_EXIT": "kill-on-bad-exit",
    "SLURM_LABELIO": "label",
    "SLURM_OVERLAP": "overlap",
    "SLURM_MPI_TYPE": "mpi",
}


class Step(NamedTuple):
    hosts: list[str]
    """Those that it may use."""
    tasks: list[int]
    """For each node that it needs."""
    cores: int
    """For each task."""
    gpus: int | None
    """For each node. None is all of the job's."""


class Task(NamedTuple):
    rank: int
    local_rank: int
    node: int
    host: str
    gpus: list[int] | None
    """Its places among the job's GPUs on that host. None is all."""


def with_inherited(options: Options, environment: Mapping[str, str]) -> Options:
    inherited = {name: environment[key] for key, name in _INHERITED.items() if key in environment}
    if "ntasks-per-node" in options or ("nodes" in options and "ntasks-per-node" in inherited):
        inherited.pop("ntasks", None)
    if "ntasks" in options:
        inherited.pop("ntasks-per-node", None)
    if sizing.gpus_asked(options) or "gres" in options:
        inherited.pop("gpus-per-task", None)
    return inherited | options


def _unable(why: str) -> Failure:
    return Failure(f"Unable to create step: {why}")


def step_of(options: Options, hosts: list[str], gpus: int) -> Step:
    """`gpus` is how many the job has on each host."""
    named, shunned = set(hosts_in(options.get("nodelist", ""))), set(hosts_in(options.get("exclude", "")))
    if strangers := named.difference(hosts):
        raise _unable(f"--nodelist has {min(strangers)}, which is not among the job's nodes, {node_list(hosts)}")
    first = values.whole(options.get("relative", "0"), "relative", 0)
    open_ = [host for host in hosts[first:] if host not in shunned and (host in named or not named)]
    least, most = values.node_counts(options) or (1, len(open_))
    if least > len(open_):
        raise _unable(f"Only allocated {len(open_)} nodes asked for {least}")
    nodes = min(most, len(open_), values.count(options, "ntasks") or most)
    total = sizing.tasks_on(nodes, options)
    if per_node := values.count(options, "ntasks-per-node"):
        nodes = max(min(least, nodes), min(nodes, sizing.divided_up(total, per_node)))
    layout = sizing.spread(total, nodes)
    if layout[0] > limits.CORES_PER_HOST:
        raise _unable(f"{layout[0]} tasks on a node are past the limit of {limits.CORES_PER_HOST}")
    own = sizing.gpus_on_each(nodes, layout[0], options)
    if own > gpus:
        raise _unable(f"Invalid generic resource (gres) specification: {own} GPUs on a node, of the job's {gpus}")
    is_narrowed = bool(own) or values.gpus_per_node(options) is not None
    return Step(open_, layout, values.count(options, "cpus-per-task") or 1, own if is_narrowed else None)


def tasks_of(step: Step, places: list[tuple[str, list[int] | None]], options: Options) -> list[Task]:
    """`places` has the host of each node, and the GPUs that the step has there."""
    per_task, per_gpu = values.gpus(options, "gpus-per-task"), values.count(options, "ntasks-per-gpu")
    slots = [(node, local) for node, tasks in enumerate(step.tasks) for local in range(tasks)]
    if options.get("distribution", "").startswith("cyclic"):
        slots.sort(key=lambda slot: slot[::-1])
    tasks = []
    for rank, (node, local) in enumerate(slots):
        host, gpus = places[node]
        if gpus and options.get("gpu-bind", "").rpartition(",")[2] != "none":
            if per_task:
                gpus = gpus[local * per_task.number :][: per_task.number]
            elif per_gpu:
                gpus = [gpus[local // per_gpu]]
        tasks.append(Task(rank, local, node, host, gpus))
    return tasks


def variables_of(task: Task, tasks: list[Task], step: Step, number: int, options: Options) -> Variables:
    hosts = [host for _, host in sorted({(each.node, each.host) for each in tasks})]
    sizes = {"SLURM_NTASKS": str(len(tasks)), "SLURM_NPROCS": str(len(tasks)), "SLURM_NNODES": str(len(hosts))}
    return {
        **({} if "preserve-env" in options else sizes),
        **dict.fromkeys(("SLURM_STEP_ID", "SLURM_STEPID"), str(number)),
        **dict.fromkeys(("SLURM_STEP_TASKS_PER_NODE", "SLURM_TASKS_PER_NODE"), counts(step.tasks)),
        **({"SLURM_CPUS_PER_TASK": str(step.cores)} if "cpus-per-task" in options else {}),
        **({"SLURM_NTASKS_PER_NODE": options["ntasks-per-node"]} if "ntasks-per-node" in options else {}),
        "SLURM_STEP_NODELIST": node_list(hosts),
        "SLURM_STEP_NUM_NODES": str(len(hosts)),
        "SLURM_STEP_NUM_TASKS": str(len(tasks)),
        "SLURM_PROCID": str(task.rank),
        "SLURM_LOCALID": str(task.local_rank),
        "SLURM_NODEID": str(task.node),
        "SLURM_GTIDS": ",".join(str(each.rank) for each in tasks if each.node == task.node),
        "SLURMD_NODENAME": task.host,
    }


def narrowed(command: list[str], gpus: list[int] | None) -> list[str]:
    """Only the host knows what the job's GPUs are called there, so a shell picks from its list."""
    if gpus is None:
        return command
    picks = [
        f'{name}=$(echo "${name}," | cut -d, -f{",".join(str(place + 1) for place in gpus)})' if gpus else f"{name}="
        for name in ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")
    ]
    return ["/bin/bash", "-c", f'{"; ".join(picks)}; exec "$@"', "srun", *command]
