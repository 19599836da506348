"""From tasks, cores, memory and GPUs to hosts and chips."""

from typing import NamedTuple

from sliceq.api.summaries import PoolSummary
from sliceq.model import limits
from sliceq_slurm.errors import Failure
from sliceq_slurm.reading import times, values
from sliceq_slurm.reading.arguments import Options

_GPU_OPTIONS = ("gres", "gpus", "gpus-per-node", "gpus-per-task")


class Size(NamedTuple):
    pool: PoolSummary
    nodes: int
    tasks: int
    chips: int
    """This and the rest are for each node."""
    cores: int
    memory_mib: int | None


def divided_up(total: int, parts: int) -> int:
    return -(-total // parts)


def spread(tasks: int, nodes: int) -> list[int]:
    """How many each node has."""
    return [tasks // nodes + (node < tasks % nodes) for node in range(nodes)]


def gpus_asked(options: Options) -> list[values.Gpus]:
    asked = values.gpus_per_node(options), values.gpus(options, "gpus"), values.gpus(options, "gpus-per-task")
    return [each for each in asked if each and each.number]


def _number(gpus: values.Gpus | None) -> int:
    return gpus.number if gpus else 0


def tasks_on(nodes: int, options: Options) -> int:
    """In all."""
    per_node, per_gpu = values.count(options, "ntasks-per-node"), values.count(options, "ntasks-per-gpu")
    gpus = _number(values.gpus(options, "gpus")) or nodes * _number(values.gpus_per_node(options))
    by_gpus = gpus * per_gpu if per_gpu else gpus // (_number(values.gpus(options, "gpus-per-task")) or gpus + 1)
    return values.count(options, "ntasks") or (per_node and per_node * nodes) or max(by_gpus, nodes)


def gpus_on_each(nodes: int, tasks: int, options: Options) -> int:
    """`tasks` is the most that a node has."""
    per_gpu = values.count(options, "ntasks-per-gpu")
    return max(
        _number(values.gpus_per_node(options)),
        divided_up(_number(values.gpus(options, "gpus")), nodes),
        tasks * _number(values.gpus(options, "gpus-per-task")),
        divided_up(tasks, per_gpu) if per_gpu else 0,
    )


def _memory(options: Options, cores: int, gpus: int, pool: PoolSummary) -> int | None:
    for name, count in (("mem", 1), ("mem-per-cpu", cores), ("mem-per-gpu", gpus)):
        if (each := values.mebibytes(options, name)) is not None:
            return each * count if each else pool.memory_mib
    return None


def _size_on(nodes: int, options: Options, pool: PoolSummary) -> Size | str:
    """Or else why it does not fit."""
    tasks = tasks_on(nodes, options)
    most = divided_up(tasks, nodes)
    gpus = gpus_on_each(nodes, most, options)
    cores = max(
        (1 if "overcommit" in options else most) * (values.count(options, "cpus-per-task") or 1),
        gpus * (values.count(options, "cpus-per-gpu") or 0),
        values.count(options, "mincpus") or 0,
    )
    memory = _memory(options, cores, gpus, pool)
    if most > (values.count(options, "ntasks-per-node") or most):
        return f"--ntasks={tasks} is more than --nodes times --ntasks-per-node"
    if pool.cores is None or pool.memory_mib is None:
        if memory or cores > (pool.cores or max(gpus, 1)):
            return f"no agent of {pool.name} has reported, so --mem and --cpus-per-task cannot be turned into chips"
        pool_cores, pool_memory = pool.chips, 1
    else:
        pool_cores, pool_memory = pool.cores, max(pool.memory_mib, 1)
    chips = 1
    for asked, there, what in (
        (gpus, pool.chips, f"GPUs (--{next((name for name in _GPU_OPTIONS if name in options), 'gres')})"),
        (cores, pool_cores, "CPUs (--cpus-per-task, --ntasks)"),
        (memory or 0, pool_memory, "MiB of memory (--mem)"),
    ):
        if asked > there:
            return f"it needs {asked} {what} on a node, and a node of {pool.name} has {there}"
        chips = max(chips, divided_up(asked * pool.chips, there))
    if "exclusive" in options:
        chips, cores = pool.chips, pool_cores
    return Size(pool, nodes, tasks, chips, cores, memory)


def size_in(pool: PoolSummary, options: Options) -> Size | str:
    """On the fewest nodes that will do, or else why none will."""
    limit = times.limit_seconds(options["time"]) if "time" in options else None
    if limit and pool.max_run_seconds and limit > pool.max_run_seconds:
        return f"--time={options['time']} is more than the {pool.max_run_seconds // 60:.0f} minutes of {pool.name}"
    tasks, per_node = values.count(options, "ntasks"), values.count(options, "ntasks-per-node")
    total_gpus, per_host = _number(values.gpus(options, "gpus")), _number(values.gpus_per_node(options))
    if asked := values.node_counts(options):
        least, most = (min(each, tasks or each) for each in asked)
    elif tasks and per_node:
        least = most = divided_up(tasks, per_node)
    elif total_gpus and per_host:
        least = most = divided_up(total_gpus, per_host)
    else:
        least, most = 1, tasks or total_gpus or 1
    size: Size | str = f"it needs {least} nodes (--nodes), and {pool.name} has {pool.hosts}"
    for nodes in range(least, min(most, pool.hosts, limits.NODES_PER_REQUEST) + 1):
        if isinstance(size := _size_on(nodes, options, pool), Size):
            break
    return size


def sizes_in(pools: list[PoolSummary], options: Options) -> list[Size]:
    """One for each pool in which it fits on as many nodes as in the first."""
    found = [size_in(pool, options) for pool in pools]
    if not (sizes := [each for each in found if isinstance(each, Size)]):
        raise Failure(f"Requested node configuration is not available: {found[0]}")
    return [size for size in sizes if (size.nodes, size.tasks) == (sizes[0].nodes, sizes[0].tasks)]
