"""The request that a recorded job would have been on this fleet."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from sliceq.api.queued_resources import queued_resource
from sliceq.model import limits
from sliceq.model.accelerators import type_name
from sliceq.model.commands import Create
from sliceq.model.errors import SliceqError, quoted
from sliceq.model.fleet import Fleet, default_of, name_in
from sliceq.model.names import PROJECT_RULE, Parent, is_project
from sliceq.model.sizes import Chips, memory_text
from sliceq.model.slurm import GPU_ATTRIBUTE
from sliceq.parsing import records
from sliceq.parsing.documents import Invalid, suggest
from sliceq.parsing.records import Channel
from sliceq.simulation.targets import Target, refusal_in_its_queue, targets_in
from sliceq_slurm.history.recorded import Recorded, Size, Unusable

_APART = "apart"
_ROUNDED_UP = "its size was rounded up to one that the pool has"
_SLURMS_OWN_QOS = "normal"
_PRINTED_PRECISION = 1.01
"""sacct may round a size to two decimals, so a whole host's memory can read as a little more."""


class Template(NamedTuple):
    """A job's request, but for its id and arrival."""

    create: Create
    remarks: tuple[str, ...]
    """How it differs from the recorded job."""


class _Node(NamedTuple):
    chips: Chips
    cores: int | None
    memory_mib: int | None


class RecordedRequests:
    """Most jobs differ only in id and times, and checking a request is the slow part, so each kind is made once."""

    def __init__(self, fleets: dict[str, Fleet], pool: str | None) -> None:
        pools = [(at, name, each) for at, fleet in fleets.items() for name, each in fleet.pools.items()]
        self._targets = list(targets_in(fleets))
        self._chosen = next(((at, name) for at, name, _ in pools if name == pool), None)
        if pool is not None and self._chosen is None:
            raise SliceqError(f"the fleet has no pool {quoted(pool)}; {suggest(pool, [name for _, name, _ in pools])}")
        self._pools_of_host: dict[str, tuple[tuple[str, str], ...]] = {}
        for at, name, each in pools:
            for host in each.hosts:
                self._pools_of_host[host] = (*self._pools_of_host.get(host, ()), (at, name))
        self._counts_memory = any(target.counts_memory for target in self._targets)
        self._first_unknown_host: dict[tuple[str, ...], str] = {}
        """By partitions. One stands for all, since rows are counted by their message."""
        self._templates: dict[tuple[object, ...], Template | str] = {}
        """For each kind of job, its request, or why it can have none."""

    def template_for(self, job: Recorded) -> Template:
        if not self._counts_memory:
            job = job._replace(size=job.size._replace(memory_mib=0))
        homes = (self._chosen,) if self._chosen else self._pools_of_host.get(job.host, ())
        kind = (homes, bool(job.host), job.partitions, job.qos, job.size, job.limit, job.project, job.owner)
        if kind not in self._templates:
            try:
                self._templates[kind] = _template(job, self._targets_for(job, homes))
            except Unusable as cause:
                self._templates[kind] = str(cause)
        if isinstance(template := self._templates[kind], str):
            raise Unusable(template)
        return template

    def _targets_for(self, job: Recorded, homes: Sequence[tuple[str, str]]) -> list[Target]:
        """In order of preference. `homes` are the pools that it is known to belong in."""
        has_gpus = job.size.has_gpus
        allowed = _in_its_queues(job, [each for each in self._targets if self._chosen in (None, _home(each))])
        at_home = [each for each in allowed if _home(each) in homes]
        if has_gpus is None:
            return allowed if allowed[0].queue else allowed[:1]
        if found := _of_its_kind(at_home, has_gpus):
            return [each for each in found if _home(each) == _home(found[0])]
        if self._chosen:
            cure = "" if has_gpus else ", which has no coresPerHost"
            raise Unusable(f"the job had {'' if has_gpus else 'no '}GPUs, unlike pool {self._chosen[1]}{cure}")
        named = [each for each in allowed if each.queue or each.name in job.partitions]
        alike = [each for each in allowed if any(_is_named_after(each, name) for name in job.partitions)]
        found = _of_its_kind(named, has_gpus) or _of_its_kind(alike, has_gpus) or _of_its_kind(allowed, has_gpus)
        found = [each for each in found if job.size.gpu and _has_gpu_type(each, job.size.gpu)] or found
        if not found:
            where = f"queue {allowed[0].queue}" if allowed[0].queue else "the fleet"
            raise Unusable(f"{where} has no pool of {'GPUs' if has_gpus else 'cores, and none with coresPerHost'}")
        if found[0].queue is None and len({each.name for each in found}) > 1:
            raise Unusable(self._several_pools(job, is_in_fleet=bool(homes)))
        return found

    def _several_pools(self, job: Recorded, is_in_fleet: bool) -> str:
        problem = f"partition {quoted(','.join(job.partitions))} could mean several pools"
        if not job.host:
            return f"{problem}; add NodeList to --format, or give --pool"
        if is_in_fleet:
            return f"its host is in no pool of {'GPUs' if job.size.has_gpus else 'cores'}, and {problem}; give --pool"
        host = quoted(self._first_unknown_host.setdefault(job.partitions, job.host))
        return f"the fleet lacks its host, such as {host}, and {problem}; add those hosts, or give --pool"


def _home(target: Target) -> tuple[str, str]:
    return target.location, target.name


def _is_named_after(target: Target, partition: str) -> bool:
    """A fleet with no queues may split a partition of mixed hardware into pools named PARTITION-TYPE."""
    return f"{target.name}-".lower().startswith(f"{partition}-".lower())


def _has_gpu_type(target: Target, gpu: str) -> bool:
    types = (rack.attributes.get(GPU_ATTRIBUTE, "") for rack in target.pool.racks.values())
    return gpu == target.name.lower() or any(gpu in each.lower().split("+") for each in types)


def _is_in_queue(target: Target, partition: str) -> bool:
    return target.queue is not None and target.queue == name_in(target.fleet.queues, partition)


def _in_its_queues(job: Recorded, targets: list[Target]) -> list[Target]:
    """Those of its partitions, or else of the default queue, and then those of locations that have no queues."""
    own = [each for name in job.partitions for each in targets if _is_in_queue(each, name)]
    if found := [*own, *(each for each in targets if each.queue is None or (not own and each.is_default))]:
        return found
    asked = f"a queue {quoted(job.partitions[0])} or " if job.partitions else ""
    raise Unusable(f"no host that it may have is in {asked}a default queue")


def _of_its_kind(targets: list[Target], has_gpus: bool) -> list[Target]:
    """Work with no GPU takes the cores of GPU hosts only where there are no others."""
    of_gpus = [each for each in targets if not each.pool.is_cpu]
    if has_gpus:
        return of_gpus
    return [each for each in targets if each.pool.is_cpu] or [each for each in of_gpus if each.counts_cores]


def _template(job: Recorded, targets: list[Target]) -> Template:
    """For the first target that takes it. The others that take the very same request are its alternatives."""
    if not is_project(job.project or "default"):
        raise Unusable(f"the account is not a project's name, of {PROJECT_RULE}")
    takers: list[tuple[Target, list[_Node], Create]] = []
    causes: list[Unusable] = []
    for target in targets:
        try:
            nodes = _nodes(job.size, target)
            takers.append((target, nodes, _create(job, target, nodes)))
        except Unusable as cause:
            causes.append(cause)
    if not takers:
        raise causes[0]
    (first, nodes, create), *rest = takers
    others = [
        target
        for target, its_nodes, its in rest
        if (target.location, its_nodes, its.spec.max_run) == (first.location, nodes, create.spec.max_run)
    ]
    if others and job.size.has_gpus is not None:
        create = _create(job, first, nodes, others[: limits.ALTERNATIVES])
    return Template(create, _remarks(job, first, nodes))


def _remarks(job: Recorded, target: Target, nodes: list[_Node]) -> tuple[str, ...]:
    remarks = []
    had = job.size.chips / target.pool.parts_per_chip if job.size.in_shards else job.size.chips
    if round(sum(node.chips for node in nodes) - had, 6) > 0:
        remarks.append(_ROUNDED_UP)
    if target.queue and job.partitions and not any(_is_in_queue(target, name) for name in job.partitions):
        remarks.append(f"its pool is in no queue {quoted(job.partitions[0])}, so it went to queue {target.queue}")
    if job.qos and job.qos.lower() != _SLURMS_OWN_QOS and not name_in(target.fleet.qos, job.qos):
        remarks.append(f"the fleet has no qos {quoted(job.qos)}, so it went without")
    return tuple(remarks)


def _evenly(total: int, parts: int) -> list[int]:
    each, left = divmod(total, parts)
    return [each + (index < left) for index in range(parts)]


def _chips_of_nodes(size: Size, target: Target) -> list[Chips]:
    """As many nodes as it had, or more if the hosts are smaller. A record has only totals, so they are spread."""
    pool = target.pool
    count = min(size.nodes or 1, size.chips)
    if size.has_gpus is False and not pool.is_cpu:
        count = max(count, math.ceil(size.cores / max(each.cores for each in target.sizes)))
        if count > min(target.hosts, limits.NODES_PER_REQUEST):
            raise Unusable(f"it is larger than {target.title}, or than one request may be")
        return [0] * count
    if size.in_shards and pool.parts_per_chip == 1:
        raise Unusable(f"the job had a part of a GPU, and pool {target.name} has no partsPerChip")
    per_chip = pool.parts_per_chip if size.in_shards else 1
    per_host = per_chip * pool.chips_per_host
    if size.chips > per_host * target.hosts:
        raise Unusable(f"it is larger than {target.title}")
    needs_more_hosts = size.chips > per_host * count
    count = max(count, math.ceil(size.chips / per_host))
    if count > limits.NODES_PER_REQUEST or (needs_more_hosts and (size.has_gpus is None or not size.chips % per_host)):
        count = 1
    return [pool.round_up(each / per_chip) for each in _evenly(size.chips, count)]


def _nodes(size: Size, target: Target) -> list[_Node]:
    """They name cores and memory only where the fleet counts those."""
    chips = _chips_of_nodes(size, target)
    hosts = sum(map(target.pool.hosts_for, chips))
    names_cores = size.cores and target.counts_cores and not target.pool.is_cpu
    cores = _evenly(size.cores, hosts) if names_cores else [0] * hosts
    memory = math.ceil(size.memory_mib / (1 if size.memory_is_per_host else hosts)) if target.counts_memory else 0
    whole = [
        each.memory_mib for each in target.sizes if each.memory_mib <= memory < each.memory_mib * _PRINTED_PRECISION
    ]
    memory = max(whole, default=memory)
    if not target.has_a_host_with(cores[0], memory):
        short = "memory" if target.has_a_host_with(cores[0], 0) else "cores"
        raise Unusable(f"it needs more {short} than any host of {target.title} has")
    return [_Node(each, own or None, memory or None) for each, own in zip(chips, cores, strict=False)]


def _run_limit(job: Recorded, target: Target, qos: str | None) -> float | None:
    pool, fleet = target.pool, target.fleet
    if job.limit and job.limit > (pool.max_run_seconds or limits.DURATION_SECONDS):
        raise Unusable(f"its time limit is longer than pool {target.name} allows")
    # A job with no limit of its own was not under a default one either.
    policies = [each for _, each in fleet.queue_and_qos(target.queue, qos or default_of(fleet.qos))]
    longest = [pool.max_run_seconds, *(each.max_run_seconds for each in policies)]
    has_default = pool.default_run_seconds or any(each.default_run_seconds for each in policies)
    return job.limit or min(filter(None, longest), default=limits.DURATION_SECONDS if has_default else None)


def _request(job: Recorded, target: Target, nodes: list[_Node]) -> dict[str, Any]:
    def of(node: _Node, **options: Any) -> dict[str, Any]:
        memory = memory_text(node.memory_mib) if node.memory_mib else None
        return queued_resource(type_name(target.name, node.chips), cores=node.cores, memory=memory, **options)

    could_share_a_host = len(nodes) > 1 and nodes[-1].chips + nodes[-2].chips <= target.pool.chips_per_host
    qos = name_in(target.fleet.qos, job.qos)
    request = of(
        nodes[0],
        nodes=len(nodes),
        requeue=True,
        max_run=_run_limit(job, target, qos),
        tags=[_APART] if could_share_a_host else [],
        placement=f"notin,node,{_APART}" if could_share_a_host else None,
        queue=target.queue,
        qos=qos,
    )
    if len(set(nodes)) > 1:
        alone = map(of, nodes)
        request["tpu"]["nodeSpec"] = [
            {**each["tpu"]["nodeSpec"][0], "resources": each.get("resources")} for each in alone
        ]
    return request


def _create(job: Recorded, target: Target, nodes: list[_Node], others: Sequence[Target] = ()) -> Create:
    project, request = job.project or "default", _request(job, target, nodes)
    if others:
        request["scheduling"]["alternatives"] = [{"pool": each.name, "queue": each.queue} for each in others]
    body = {"parent": str(Parent(project, target.location)), "queuedResourceId": "job", "queuedResource": request}
    try:
        (create,) = records.to_commands({"create": body, "owner": job.owner}, Channel.REQUESTS, 0)
    except Invalid as error:
        raise Unusable(error.message) from None
    assert isinstance(create, Create)
    if wrong := refusal_in_its_queue(target.fleet, project, create.spec):
        raise Unusable(wrong.message)
    return create
