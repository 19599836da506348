"""A job as another scheduler recorded it, and the request that it would have been on this fleet."""

import math
from typing import NamedTuple

from sliceq.api.queued_resources import queued_resource
from sliceq.core.lifecycle.checks import refusal
from sliceq.model import limits
from sliceq.model.accelerators import type_name
from sliceq.model.commands import Create
from sliceq.model.errors import SliceqError, quoted
from sliceq.model.fleet import Fleet, Pool
from sliceq.model.names import PROJECT_RULE, Parent, is_project
from sliceq.model.slurm import GPU_ATTRIBUTE
from sliceq.parsing import records
from sliceq.parsing.documents import Invalid, suggest
from sliceq.parsing.records import Channel

NEVER_STARTED = "the job never started"
REPEATED = "an earlier row has the same run"
_APART = "apart"


class Recorded(NamedTuple):
    """Times are in seconds."""

    id: str
    arrival: float
    wait: float | None
    duration: float
    limit: float | None
    project: str
    owner: str
    chips: int
    """In all."""
    nodes: int | None = None
    has_gpus: bool | None = None
    """None if the record does not say what its processors are."""
    gpu: str = ""
    partition: str = ""
    host: str = ""
    """The first that it ran on."""


class Unusable(SliceqError):
    """A row that cannot be simulated. Rows are counted by message, so it has little that is particular to one."""


class Garbled(Unusable):
    """A cell does not have the form of its column."""


class _Target(NamedTuple):
    location: str
    name: str
    pool: Pool

    def is_of_partition(self, partition: str) -> bool:
        """`fleet import` splits a partition of mixed hardware into PARTITION-TYPE."""
        return f"{self.name}-".lower().startswith(f"{partition}-".lower())

    def has_gpu_type(self, gpu: str) -> bool:
        types = (rack.attributes.get(GPU_ATTRIBUTE, "") for rack in self.pool.racks.values())
        return gpu == self.name.lower() or any(gpu in each.split("+") for each in types)


class RecordedRequests:
    """Most jobs differ only in id and times, and checking a request is the slow part, so each kind is made once."""

    def __init__(self, fleets: dict[str, Fleet], pool: str | None) -> None:
        self._fleets = fleets
        self._targets = [_Target(at, name, each) for at, fleet in fleets.items() for name, each in fleet.pools.items()]
        self._chosen = next((target for target in self._targets if target.name == pool), None)
        if pool is not None and self._chosen is None:
            raise SliceqError(f"the fleet has no pool {quoted(pool)}; {suggest(pool, [t.name for t in self._targets])}")
        self._of_host = {
            (host, not target.pool.is_cpu): target for target in reversed(self._targets) for host in target.pool.hosts
        }
        self._templates: dict[tuple[object, ...], Create | str] = {}
        """For each kind of job, its request, or why it can have none."""

    def template_for(self, job: Recorded) -> Create:
        """The job's request, but for its id and arrival."""
        known = self._chosen or self._of_host.get((job.host, bool(job.has_gpus)))
        where = (known.location, known.name) if known else (job.partition, job.gpu, job.has_gpus)
        kind = (where, job.has_gpus, job.chips, job.nodes, job.limit, job.project, job.owner)
        if kind not in self._templates:
            try:
                self._templates[kind] = self._create(job, known or self._by_name(job))
            except Unusable as cause:
                self._templates[kind] = str(cause)
        if isinstance(template := self._templates[kind], str):
            raise Unusable(template)
        return template

    def _by_name(self, job: Recorded) -> _Target:
        if job.has_gpus is None and self._targets:
            return self._targets[0]
        fitting = [target for target in self._targets if target.pool.is_cpu != job.has_gpus]
        named = [target for target in fitting if target.name == job.partition]
        fitting = named or [target for target in fitting if target.is_of_partition(job.partition)] or fitting
        fitting = [target for target in fitting if job.gpu and target.has_gpu_type(job.gpu)] or fitting
        if not fitting:
            raise Unusable(f"the fleet has no pool of {'GPUs' if job.has_gpus else 'cores'}")
        if len({target.name for target in fitting}) > 1:
            cure = "add NodeList to --format, or give --pool"
            raise Unusable(f"partition {quoted(job.partition)} could mean several pools; {cure}")
        return fitting[0]

    def _create(self, job: Recorded, target: _Target) -> Create:
        pool, project = target.pool, job.project or "default"
        if job.has_gpus == pool.is_cpu:
            raise Unusable(f"the job had {'' if job.has_gpus else 'no '}GPUs, unlike pool {target.name}")
        if not is_project(project):
            raise Unusable(f"the account is not a project's name, of {PROJECT_RULE}")
        if job.limit and job.limit > (pool.max_run_seconds or limits.DURATION_SECONDS):
            raise Unusable(f"its time limit is longer than pool {target.name} allows")
        if job.chips > pool.chips_per_host * sum(len(rack.hosts) for rack in pool.racks.values()):
            raise Unusable(f"it is larger than pool {target.name}")
        nodes, chips = _shape(job, pool)
        could_share_a_host = nodes > 1 and 2 * chips <= pool.chips_per_host
        # A job with no limit of its own was not under the pool's default either.
        no_limit = pool.max_run_seconds or (limits.DURATION_SECONDS if pool.default_run_seconds else None)
        body = {
            "parent": str(Parent(project, target.location)),
            "queuedResourceId": "job",
            "queuedResource": queued_resource(
                type_name(target.name, chips),
                nodes=nodes,
                requeue=True,
                max_run=job.limit or no_limit,
                tags=[_APART] if could_share_a_host else [],
                placement=f"notin,node,{_APART}" if could_share_a_host else None,
            ),
        }
        try:
            (create,) = records.to_commands({"create": body, "owner": job.owner}, Channel.REQUESTS, 0)
        except Invalid as error:
            raise Unusable(error.message) from None
        assert isinstance(create, Create)
        if wrong := refusal(self._fleets[target.location], project, create.spec):
            raise Unusable(wrong.message)
        return create


def _shape(job: Recorded, pool: Pool) -> tuple[int, int]:
    """Nodes, and chips in each: the job's own if the hosts can hold them, and else one node."""
    nodes = min(job.nodes or 1, job.chips)
    chips = math.ceil(job.chips / nodes)
    if chips > pool.chips_per_host or nodes > limits.NODES_PER_REQUEST:
        return 1, int(pool.round_up(job.chips))
    return nodes, chips
