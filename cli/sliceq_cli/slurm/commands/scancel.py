"""Usage: scancel [OPTION]... [JOB]..."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

from sliceq import SliceqError
from sliceq.client.summaries import RequestSummary
from sliceq_cli.slurm.cluster import Cluster, names_of
from sliceq_cli.slurm.errors import Failure, unsupported
from sliceq_cli.slurm.listing import lines_of
from sliceq_cli.slurm.reading import values
from sliceq_cli.slurm.reading.arguments import Grammar, Options, listed
from sliceq_cli.slurm.reading.ids import job_ids
from sliceq_cli.slurm.showing.states import states_named

_FILTERS = "account=/A me name=/n jobname= nodelist=/w partition=/p qos=/q reservation=/R state=/t user=/u"
_GRAMMAR = Grammar(
    f"{_FILTERS} batch/b clusters=/M ctld full/f hurry/H quiet/Q signal=/s verbose/v",
    {"list the jobs with squeue first": "interactive/i", "it keeps no such key": "wckey= sibling="},
)
_AT_ONCE = 16


def _cancel(cluster: Cluster, name: str) -> str | None:
    """Gives what went wrong."""
    try:
        cluster.send("release", name)
    except SliceqError as error:
        return f"Kill job error on {name.rpartition('/')[2]}: {error}"
    return None


def _signal(cluster: Cluster, name: str, options: Options, job: RequestSummary) -> str | None:
    """With neither --batch nor --full it reaches only the tasks of srun."""
    is_full, is_batch = "full" in options, "batch" in options
    order = {"name": name, "toJob": is_full or is_batch, "toChildren": is_full, "toExecs": is_full or not is_batch}
    try:
        for rank in range(max(1, len(job.hosts)) if order["toExecs"] else 1):
            with cluster.connection.enter(job.name, rank, {"signal": order}) as sent:
                sent.communicate()
    except SliceqError as error:
        return f"Kill job error on job id {job.number}: {error}"
    return None


def run(arguments: list[str]) -> None:
    options, words = _GRAMMAR.read(arguments, in_any_order=True)
    options |= {"name": options["jobname"]} if "jobname" in options else {}
    ids, filters = job_ids(*words), {word.partition("/")[0].rstrip("=") for word in _FILTERS.split()} & options.keys()
    if not (ids or any(options[name] or name == "me" for name in filters)):
        raise Failure("No job identification provided")
    if any(each.step for each in ids):
        raise unsupported("A step's id", "it keeps no record of steps; signal that srun instead")
    if (signal := values.signal_name(options.get("signal", "KILL"))) is None:
        raise Failure(f"Unknown job signal: {options['signal']}")
    if not (ids or filters & {"user", "account"}):
        options["me"] = ""
    cluster, states = Cluster(options), states_named(listed(options, "state"))
    lines = [line for line in lines_of(cluster, ids or None, options, live=True) if not states or line.state in states]
    with ThreadPoolExecutor(_AT_ONCE) as threads:
        if signal == "KILL":
            whole = [each.number for each in ids if each.indexes is None] if ids else [it.job.array for it in lines]
            whole = [] if filters & {"state", "nodelist", "partition"} else whole
            names = names_of((line.job for line in lines), filter(None, whole))
            problems = [*threads.map(partial(_cancel, cluster), names)]
        else:
            running = [line.job for line in lines if line.state != "PENDING"]
            problems = [*threads.map(partial(_signal, cluster, signal, options), running)]
            reached = {number for job in running for number in (job.number, job.array)}
            missed = [each.number for each in ids if each.number not in reached and "quiet" not in options]
            problems += [f"Kill job error on job id {number}: Invalid job id specified" for number in missed]
    if any(problems):
        raise Failure("\n".join(filter(None, problems)))
