"""Whether a request may be made at all, and whether it could ever be honoured."""

from sliceq.core.location import Location
from sliceq.core.scheduling.packing import pack
from sliceq.core.timing import run_limit
from sliceq.model import limits
from sliceq.model.accelerators import type_name
from sliceq.model.errors import Code, Error, quoted, some
from sliceq.model.fleet import Fleet, Pool
from sliceq.model.resource import Spec, Tier
from sliceq.model.times import from_seconds, to_duration_text

_TYPE_FIELD = "create.queuedResource.tpu.nodeSpec.node.acceleratorType"


def refusal(fleet: Fleet, project: str, spec: Spec) -> Error | None:
    """What makes the request wrong for this fleet, before any hosts are counted."""
    if fleet.project(project) is None:
        message = f"create.parent: project {project} may not use this location; have it added to the fleet's projects"
        return Error(Code.PERMISSION_DENIED, message)
    pool = fleet.pools.get(spec.pool)
    if pool is None:
        asked = quoted(type_name(spec.pool, spec.nodes[0].chips))
        message = f"{_TYPE_FIELD}: {asked} is an unknown type; the pools here are: {some(list(fleet.pools))}"
        return Error(Code.INVALID_ARGUMENT, message)
    if problem := _size_problem(spec, pool) or _run_time_problem(spec, pool):
        return Error(Code.INVALID_ARGUMENT, problem)
    if spec.tier is Tier.RESERVED and not reservations_for(fleet, project, spec):
        which = f"no reservation {quoted(spec.reservation)}" if spec.reservation else "no reservation"
        message = f"create.queuedResource.reservationName: project {project} has {which} here; see `sliceq fleet show`"
        return Error(Code.PERMISSION_DENIED, message)
    return None


def reservations_for(fleet: Fleet, project: str, spec: Spec) -> list[str]:
    return [
        name
        for name, reservation in fleet.reservations.items()
        if reservation.project == project and spec.reservation in (None, name)
    ]


def _size_problem(spec: Spec, pool: Pool) -> str | None:
    for node in spec.nodes:
        if pool.round_up(node.chips) != node.chips:
            asked, valid = type_name(spec.pool, node.chips), type_name(spec.pool, pool.round_up(node.chips))
            return (
                f"{_TYPE_FIELD}: {asked} is an unknown type; a node is part of a host "
                f"or whole hosts of {pool.chips_per_host} chips, such as {valid}"
            )
    hosts = sum(pool.hosts_for(node.chips) for node in spec.nodes)
    if hosts > limits.HOSTS_PER_REQUEST:
        return f"{_TYPE_FIELD}: {hosts} hosts are past the limit of {limits.HOSTS_PER_REQUEST}; split the request"
    return None


def _run_time_problem(spec: Spec, pool: Pool) -> str | None:
    if spec.max_run and pool.max_run_seconds and spec.max_run > from_seconds(pool.max_run_seconds):
        return (
            f"create.queuedResource.runDuration.maxRunDuration: pool {spec.pool} allows at most "
            f"{to_duration_text(from_seconds(pool.max_run_seconds))} (maxRunSeconds); ask for less"
        )
    limit = run_limit(spec, pool)
    if spec.min_run and limit and spec.min_run > limit:
        return (
            "create.queuedResource.guaranteed.minDuration: is longer than the run limit of "
            f"{to_duration_text(limit)}; ask for less"
        )
    return None


def impossibility(location: Location, project: str, spec: Spec) -> Error | None:
    """Why the request could never start, even if the fleet were idle and healthy."""
    if wrong := refusal(location.fleet, project, spec):
        return Error(Code.FAILED_PRECONDITION, wrong.message)
    pool = location.pools[spec.pool]
    idle, sizes = pool.idle_capacity, [node.chips for node in spec.nodes]
    if pack(idle, sizes, pool.layout.everything):
        return None
    hosts, largest_block = pool.config.hosts_for(max(sizes)), max(idle.blocks.counts.values(), default=0)
    if hosts > largest_block:
        message = f"a node needs {hosts} hosts in one block, but the largest block of {spec.pool} has {largest_block}"
    elif spec.chips > idle.free_chips:
        message = f"it needs {spec.chips} chips, but pool {spec.pool} has {idle.free_chips}"
    else:
        message = f"its {len(sizes)} nodes do not fit together into the hosts and blocks of pool {spec.pool}"
    return Error(Code.FAILED_PRECONDITION, f"{message}; ask for less")
