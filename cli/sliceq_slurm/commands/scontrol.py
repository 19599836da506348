"""Usage: scontrol show job|node|partition|hostnames|hostlist|config [NAME]
scontrol requeue|hold|release|top JOB...
scontrol update JobId=JOB [TimeLimit=[+]TIME] [Nice=N] [Priority=N] [Partition=NAME] [QOS=NAME]
scontrol update NodeName=NODES State=DRAIN|DOWN|RESUME [Reason=TEXT]"""

import os
import signal

from sliceq import Refused
from sliceq.api.summaries import RequestSummary
from sliceq.model import limits
from sliceq.model.resource import Tier
from sliceq.model.slurm import SPOT_QOS, node_list
from sliceq_slurm.cluster import Cluster, has_ended, names_of
from sliceq_slurm.errors import Failure, say, unsupported, without_path
from sliceq_slurm.listing import MIN_JOB_AGE_SECONDS, lines_of, print_all, recently
from sliceq_slurm.reading import times, values
from sliceq_slurm.reading.arguments import Grammar, Options
from sliceq_slurm.reading.ids import hosts_in, job_ids
from sliceq_slurm.reading.partitions import qos_for
from sliceq_slurm.showing import nodes, records
from sliceq_slurm.showing.jobs import folded
from sliceq_slurm.showing.states import state_of

_GRAMMAR = Grammar(
    "all/a clusters=/M details/d hide local oneliner/o quiet/Q verbose/v", {"use `sliceq get --json`": "json yaml"}
)
_KEYS_BY_FIELD: dict[str | None, str] = {
    "update.maxRunDuration": "TimeLimit",
    "update.extendBy": "TimeLimit",
    "update.priority": "Priority",
    "update.queue": "Partition",
    "update.qos": "QOS",
}
_HOST_STATES = {"drain": "DRAINING", "down": "DOWN", "resume": "UP", "undrain": "UP", "idle": "UP"}
_SECONDS_FOR_A_STOP = 10


def _records(cluster: Cluster, kind: str, names: str, options: Options) -> list[records.Record]:
    if kind in ("job", "jobid"):
        ids = job_ids(names) or None
        lines = lines_of(cluster, ids, {}, reasons=True, endedAfter=0 if ids else recently())
        if ids and not lines:
            raise Failure("Invalid job id specified")
        return [*map(records.of_job, folded(lines))]
    fleet, wanted = cluster.fleet(), dict.fromkeys(hosts_in(names))
    every = nodes.whole_nodes(cluster.hosts(), fleet)
    if kind in ("node", "nodename"):
        found = [
            records.of_node(it, nodes.partitions_with(it, fleet)) for it in every if not wanted or it.name in wanted
        ]
    else:
        shown = nodes.partitions_shown(fleet, [*wanted], with_hidden="all" in options)
        found = [records.of_partition(each, nodes.nodes_in(each, every, fleet)) for each in shown]
    if wanted and not found:
        raise Failure(f"{kind.title()} {names} not found")
    return found


def _show(options: Options, words: list[str]) -> None:
    typed, *names = [*words[0].split("=", 1), *words[1:]] if words else [""]
    kind, text = typed.lower().removesuffix("s"), ",".join(names)
    if kind == "hostname":
        if not (text := text or os.environ.get("SLURM_JOB_NODELIST") or os.environ.get("SLURM_NODELIST", "")):
            raise Failure("host list is empty")
        print_all(hosts_in(text))
    elif kind == "hostlist":
        print(node_list(hosts_in(text)))
    elif kind in ("config", "conf"):
        settings = {"ClusterName": Cluster(options).name, "JobRequeue": 1, "MaxArraySize": limits.TASKS_PER_ARRAY}
        print_all(
            f"{key:<23} = {value}" for key, value in (settings | {"MinJobAge": f"{MIN_JOB_AGE_SECONDS} sec"}).items()
        )
    elif kind in ("job", "jobid", "node", "nodename", "partition", "partitionname", "part"):
        found = _records(Cluster(options), kind, text, options)
        shown = [records.text_of(each, "oneliner" in options) for each in found]
        print_all(shown or ["No jobs in the system"] * kind.startswith("job"))
    else:
        raise unsupported(f"show {typed}", "it shows job, node, partition, hostnames, hostlist and config")


def _jobs_named(cluster: Cluster, words: list[str], with_ended: bool = False) -> list[RequestSummary]:
    found = []
    for id_ in job_ids(*(word.rpartition("=")[2] for word in words)):
        if not (jobs := cluster.jobs_with([id_])):
            raise Failure(f"Invalid job id specified for job {id_.number}")
        if all(map(has_ended, jobs)) and not with_ended:
            raise Failure(f"Job has already finished for job {id_.number}")
        found += [job for job in jobs if with_ended or not has_ended(job)]
    if not found:
        raise Failure("No job identification provided")
    return found


def _requeue(cluster: Cluster, words: list[str]) -> None:
    for job in _jobs_named(cluster, words, with_ended=True):
        if not job.requeue:
            raise Failure(f"Requested operation is presently disabled for job {job.number}")
        if has_ended(job):
            for name in names_of([job], ()):
                cluster.send("rerun", name)
            continue
        is_on_its_way = state_of(job) == "PENDING" or job.reason in ("PREEMPTED", "HOST_LOST")
        if is_on_its_way:
            continue
        # A job that failed before its host had heard of the requeue would have ended for good.
        is_own = os.environ.get("SLICEQ_NAME") == job.name
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM] * is_own)
        cluster.send("requeue", job.name)
        if is_own:
            signal.sigtimedwait([signal.SIGTERM], _SECONDS_FOR_A_STOP)


def _change(cluster: Cluster, key: str, value: str) -> dict[str, object]:
    if key == "timelimit" and (seconds := times.limit_seconds(value.removeprefix("+"))):
        return {"extendBy" if value.startswith("+") else "maxRunDuration": f"{seconds}s"}
    if key == "timelimit+":
        return _change(cluster, "timelimit", f"+{value}")
    if key in ("nice", "priority"):
        return {"priority": values.whole(value, key, 1 - 2**31) * (-1 if key == "nice" else 1)}
    if key == "partition" and value and "," not in value:
        return {"queue": value}
    if key == "qos" and value:
        tier = Tier.SPOT if value.lower() == SPOT_QOS else Tier.ON_DEMAND
        return {"qos": qos} if (qos := qos_for(value, cluster.fleet())) else {"tier": tier}
    raise unsupported(
        f"update {key}={value}",
        "a job can be given a Nice, a Priority, a QOS, a finite TimeLimit, or one Partition",
    )


def _update_jobs(cluster: Cluster, ids: str, given: dict[str, str]) -> None:
    changes = {name: change for key, value in given.items() for name, change in _change(cluster, key, value).items()}
    jobs, sent = _jobs_named(cluster, [ids]), set[str]()
    whole = [each.number for each in job_ids(ids) if each.indexes is None]
    for job in jobs:
        own = changes
        if own.get("tier") is Tier.ON_DEMAND and job.qos:
            raise unsupported(
                f"update QOS={given['qos']}", f"job {job.number} can leave {job.qos} only for another qos"
            )
        if own.get("tier") == (job.asked_tier or job.tier):
            own = {name: change for name, change in changes.items() if name != "tier"}
            if not own:
                continue
        try:
            for name in (each for each in names_of([job], whole) if each not in sent):
                cluster.send("update", name, **own)
                sent.add(name)
        except Refused as refused:
            is_nice = "nice" in given and refused.field == "update.priority"
            key = "Nice" if is_nice else _KEYS_BY_FIELD.get(refused.field)
            raise Failure(f"{key}: {refused.problem}" if key else without_path(refused)) from None
    waits = any(state_of(job) == "PENDING" for job in jobs)
    if "priority" in changes and waits and cluster.connection.read("caller")["operator"]:
        say(f"warning: priority orders jobs only within their account; `scontrol top {ids}` puts one ahead of all")


def _top(cluster: Cluster, words: list[str]) -> None:
    """The last to be put first goes first, so they are sent from the back."""
    if not (waiting := [job for job in _jobs_named(cluster, words) if state_of(job) == "PENDING"]):
        raise Failure(f"Job is no longer pending execution for job {' '.join(words)}")
    whole = [each.number for each in job_ids(*(word.rpartition("=")[2] for word in words)) if each.indexes is None]
    for name in reversed(names_of(waiting, whole)):
        cluster.send("update", name, first=True)


def _update(cluster: Cluster, words: list[str]) -> None:
    words = [f"{words[0]}={words[1]}", *words[2:]] if len(words) > 1 and "=" not in words[0] else words
    given = {key.lower(): value for key, _, value in (word.partition("=") for word in words)}
    if ids := given.pop("jobid", None) or given.pop("job", None):
        _update_jobs(cluster, ids, given)
    elif (hosts := given.pop("nodename", None) or given.pop("node", None)) and given.keys() <= {"state", "reason"}:
        if (state := _HOST_STATES.get(given.get("state", "").lower())) is None:
            raise unsupported(f"update State={given.get('state', '')}", "use DRAIN, DOWN or RESUME")
        for host in hosts_in(hosts):
            fields = {"location": cluster.name, "host": host, "state": state, "reason": given.get("reason")}
            cluster.submit({"setHost": fields})
    else:
        raise unsupported(f"update {' '.join(words)}", "it changes a job, or a node's State; see --help")


def run(arguments: list[str]) -> None:
    options, words = _GRAMMAR.read(arguments, in_any_order=True)
    verb, rest = words[0].lower() if words else "", words[1:]
    if verb == "show":
        _show(options, rest)
    elif verb == "requeue":
        _requeue(Cluster(options, is_to_act=True), rest)
    elif verb == "update":
        _update(Cluster(options, is_to_act=True), rest)
    elif verb == "top":
        _top(Cluster(options, is_to_act=True), rest)
    elif verb in ("hold", "uhold", "release"):
        cluster = Cluster(options, is_to_act=True)
        for job in _jobs_named(cluster, rest):
            if state_of(job) == "PENDING":
                cluster.send("update", job.name, paused=verb != "release")
    else:
        raise unsupported(verb or "A prompt", "it has show, requeue, hold, release, top and update")
