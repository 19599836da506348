"""Whether a request may be in its queue and its qos."""

from sliceq.core.index.location import Location
from sliceq.core.index.owners import owner_limits
from sliceq.model.accelerators import chips_text
from sliceq.model.errors import Code, Error, ErrorReason, Refused, quoted, some
from sliceq.model.fleet import Fleet, Queue
from sliceq.model.resource import Spec
from sliceq.model.times import from_seconds, to_duration_text

_FIELD = "create.queuedResource"
_QUEUE, _QOS = f"{_FIELD}.scheduling.queue", f"{_FIELD}.scheduling.qos"


def queue_refusal(fleet: Fleet, project: str, spec: Spec) -> Error | None:
    if not (fleet.queues or spec.queue or spec.qos):
        return None
    if spec.queue is None and fleet.queues:
        problem = f"a queue is required, since none is the default here; use one of: {_open_to(fleet, project, spec)}"
        return Error.about(_QUEUE, Code.INVALID_ARGUMENT, problem, ErrorReason.MISSING_FIELD)
    for kind, field, name, table in (("queue", _QUEUE, spec.queue, fleet.queues), ("qos", _QOS, spec.qos, fleet.qos)):
        if name is not None and name not in table:
            usable = [each for each in table if _admits(table[each], project)]
            none = f"project {project} may use none" if table else "this location has none"
            cure = f"use one of: {some(usable)}" if usable else f"{none}, so leave it out"
            problem = f"{kind} {quoted(name)} is unknown; {cure}"
            return Error.about(field, Code.INVALID_ARGUMENT, problem, ErrorReason.UNKNOWN_QUEUE)
    for title, queue in fleet.queue_and_qos(spec.queue, spec.qos):
        if error := _closed(title, queue, project) or _past_limit(fleet, title, queue, spec):
            return error
    return None


def _admits(queue: Queue, project: str) -> bool:
    return queue.projects is None or project in queue.projects


def _open_to(fleet: Fleet, project: str, spec: Spec) -> str:
    names = [name for name in fleet.queues_of(spec.pool) if _admits(fleet.queues[name], project)]
    return some(names) or f"none that project {project} may use"


def _closed(title: str, queue: Queue, project: str) -> Error | None:
    if _admits(queue, project):
        return None
    whose = "closed to all"
    if queue.projects:
        whose = f"only for {some(list(queue.projects))}, and not for project {project}"
    field = _QOS if title.startswith("qos") else _QUEUE
    return Error.about(field, Code.PERMISSION_DENIED, f"{title} is {whose} (projects)", ErrorReason.PROJECT_NOT_ALLOWED)


def _past_limit(fleet: Fleet, title: str, queue: Queue, spec: Spec) -> Error | None:
    pool = fleet.pools[spec.pool]
    longest = from_seconds(queue.max_run_seconds) if queue.max_run_seconds and not spec.limit_is_forced else None
    hosts = sum(pool.hosts_for(node.chips) for node in spec.nodes)
    named_cores = ((node.resources and node.resources.cores) or 0 for node in spec.nodes)
    cores = min(pool.chips_per_host, max(node.chips for node in spec.nodes)) if pool.is_cpu else max(named_cores)
    chips = queue.per_owner.chips.get(spec.pool) if queue.per_owner else None
    if longest and spec.max_run and spec.max_run > longest:
        field, limit = "runDuration.maxRunDuration", f"{to_duration_text(longest)} (maxRunSeconds)"
    elif queue.max_hosts and hosts > queue.max_hosts:
        most = "1 host" if queue.max_hosts == 1 else f"{queue.max_hosts} hosts"
        field, limit = "tpu.nodeSpec", f"{most} (maxHosts), and this request needs {hosts}"
    elif queue.max_cores_per_host and cores > queue.max_cores_per_host:
        field, limit = "resources.cores", f"{queue.max_cores_per_host} cores on a host (maxCoresPerHost)"
    elif chips is not None and spec.chips > chips:
        needed = f"and this request needs {chips_text(spec.chips)}"
        field, limit = "tpu.nodeSpec", f"{chips} chips of {spec.pool} for each owner (perOwner.chips), {needed}"
    else:
        return None
    problem = f"{title} allows at most {limit}; ask for less"
    return Error.about(f"{_FIELD}.{field}", Code.INVALID_ARGUMENT, problem, ErrorReason.PAST_LIMIT)


def check_room_to_wait(
    location: Location, project: str, owner: str | None, spec: Spec, coming: int, field: str, was: Spec | None = None
) -> None:
    """For so many more requests of the owner's. Those that `was` describes count where they are already."""
    counted = [key for key, _ in owner_limits(location.fleet, project, owner, was)] if was else []
    for key, limits in owner_limits(location.fleet, project, owner, spec) if location.owners.are_limited else ():
        queued = location.owners.queued[key]
        if limits.queued and key not in counted and queued + coming > limits.queued:
            problem = f"{key.title} lets each owner queue {limits.queued} requests (perOwner.queued)"
            has = f"{owner or 'an owner with no name'} has {queued} and asks for {coming} more"
            raise Refused(
                Code.RESOURCE_EXHAUSTED, f"{problem}; {has}", field=field, reason=ErrorReason.TOO_MANY_REQUESTS
            )


def check_hosts(location: Location, project: str, spec: Spec) -> None:
    """Only when it is made: a host that leaves the fleet later fails no request that avoids it."""
    for each in spec.variants():
        if each.queue and not location.pools[each.pool].layout.of_queue(each.queue):
            others = _open_to(location.fleet, project, each)
            problem = f"queue {each.queue} has no host of pool {each.pool}; the queues that do: {others}"
            raise Refused(Code.INVALID_ARGUMENT, problem, field=_QUEUE, reason=ErrorReason.WRONG_KIND_OF_POOL)
    for key, hosts in (("hosts", spec.hosts), ("exclude", spec.exclude)):
        if unknown := [host for host in hosts if host not in location.pools_of_host]:
            problem = f"{location.name} has no host {some(unknown)}; see `sliceq host list`"
            raise Refused(
                Code.INVALID_ARGUMENT, problem, field=f"{_FIELD}.scheduling.{key}", reason=ErrorReason.UNKNOWN_HOST
            )
