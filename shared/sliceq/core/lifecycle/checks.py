"""Whether a request may be made at all, and whether it could ever be honoured."""

from collections import Counter

from msgspec.structs import replace

from sliceq.core.index.location import Location
from sliceq.core.index.pool import PoolIndex
from sliceq.core.index.shape import final_shape_of
from sliceq.core.index.shares import Limit
from sliceq.core.lifecycle import sizes
from sliceq.core.placement.search import Search
from sliceq.core.state.timing import free_again, longest_limit, run_limit
from sliceq.model import limits
from sliceq.model.accelerators import parse_type, type_name
from sliceq.model.causes import Cause
from sliceq.model.errors import Code, Error, ErrorReason, quoted
from sliceq.model.fleet import Fleet, Pool
from sliceq.model.resource import Alternative, Resource, Spec, Tier
from sliceq.model.times import Millis, to_duration_text

_TYPE_FIELD = "create.queuedResource.tpu.nodeSpec.node.acceleratorType"
_WHOLE_LIMITS = {
    Cause.PROJECT_QUOTA: "its project's whole quota",
    Cause.SPOT_QUOTA: "its project's whole spot quota",
    Cause.GROUP_QUOTA: "the whole quota of group {}",
    Cause.OWNER_CHIPS: "the most for each of its project's owners",
}


def as_the_fleet_spells_it(fleet: Fleet, spec: Spec) -> Spec:
    """`H100-8` is `h100-8`. Sizes are read again, since `V4-8` counts cores only once it is known to be `v4`."""
    if spec.alternatives:
        variants = [as_the_fleet_spells_it(fleet, replace(each, alternatives=())) for each in spec.variants()]
        spelt: dict[tuple[str, tuple[int, ...]], Alternative] = {}
        for variant, each in zip(variants, spec.alternatives, strict=True):
            type_ = variant.pool, tuple(node.chips for node in variant.nodes)
            spelt[type_] = Alternative(*type_, min(each.after, spelt.get(type_, each).after))  # named twice, it is one
        return replace(spec, alternatives=tuple(spelt.values())).as_alternative(0)
    pool = fleet.pool_named(spec.pool)
    if pool is None or pool == spec.pool:
        return spec
    types = [parse_type(pool + type_name(spec.pool, node.chips)[len(spec.pool) :]) for node in spec.nodes]
    nodes = tuple(replace(node, chips=size[1]) for node, size in zip(spec.nodes, types, strict=True) if size)
    return replace(spec, pool=pool, nodes=nodes) if len(nodes) == len(spec.nodes) else spec


def refusal(fleet: Fleet, project: str, spec: Spec) -> Error | None:
    """What makes the request wrong for this fleet, before any hosts are counted."""
    if fleet.project(project) is None:
        problem = f"project {project} may not use this location; have it added to the fleet's projects"
        return Error.about("create.parent", Code.PERMISSION_DENIED, problem, ErrorReason.PROJECT_NOT_ALLOWED)
    pool = fleet.pools.get(spec.pool)
    if pool is None:
        asked = quoted(type_name(spec.pool, spec.nodes[0].chips))
        problem = f"{asked} is an unknown type; the types here are: {fleet.types_in_words()}"
        return Error.about(_TYPE_FIELD, Code.INVALID_ARGUMENT, problem, ErrorReason.UNKNOWN_TYPE)
    if error := _size_refusal(spec, pool) or _run_time_refusal(spec, pool):
        return error
    if spec.job and not pool.has_agents:
        cure = "use `sliceq run`, or have an operator give the pool `driver: {kind: agent}`"
        return _wrong_kind_of_pool("create.queuedResource.job", f"pool {spec.pool} runs no jobs; {cure}")
    if spec.job and pool.is_kubernetes != bool(spec.job.image):
        problem = "runs only containers; give --image" if pool.is_kubernetes else "runs no containers; leave it out"
        return _wrong_kind_of_pool("create.queuedResource.job.image", f"pool {spec.pool} {problem}")
    if spec.tier is Tier.RESERVED and not _reservations_for(fleet, project, spec):
        which = f"no reservation {quoted(spec.reservation)}" if spec.reservation else "no reservation"
        problem = f"project {project} has {which} here; see `sliceq fleet show`"
        field = "create.queuedResource.reservationName"
        return Error.about(field, Code.PERMISSION_DENIED, problem, ErrorReason.UNKNOWN_RESERVATION)
    return None


def _wrong_kind_of_pool(field: str, problem: str) -> Error:
    return Error.about(field, Code.FAILED_PRECONDITION, problem, ErrorReason.WRONG_KIND_OF_POOL)


def _past_limit(field: str, problem: str) -> Error:
    return Error.about(field, Code.INVALID_ARGUMENT, problem, ErrorReason.PAST_LIMIT)


def _reservations_for(fleet: Fleet, project: str, spec: Spec) -> list[str]:
    return [
        name
        for name, reservation in fleet.reservations.items()
        if reservation.project == project and spec.reservation in (None, name)
    ]


def _size_refusal(spec: Spec, pool: Pool) -> Error | None:
    for node in spec.nodes:
        if pool.round_up(node.chips) != node.chips:
            asked, valid = type_name(spec.pool, node.chips), type_name(spec.pool, pool.round_up(node.chips))
            problem = (
                f"{asked} is an unknown type; a node is part of a host "
                f"or whole hosts of {pool.chips_per_host} chips, such as {valid}"
            )
            return Error.about(_TYPE_FIELD, Code.INVALID_ARGUMENT, problem, ErrorReason.UNKNOWN_TYPE)
    hosts = sum(pool.hosts_for(node.chips) for node in spec.nodes)
    if hosts > limits.HOSTS_PER_REQUEST:
        return _past_limit(
            _TYPE_FIELD, f"{hosts} hosts are past the limit of {limits.HOSTS_PER_REQUEST}; split the request"
        )
    return None


def _run_time_refusal(spec: Spec, pool: Pool) -> Error | None:
    if spec.max_run and (longest := longest_limit(spec, pool)) and spec.max_run > longest:
        return _past_limit(
            "create.queuedResource.runDuration.maxRunDuration",
            f"pool {spec.pool} allows at most {to_duration_text(longest)} (maxRunSeconds); ask for less",
        )
    limit = run_limit(spec, pool)
    if spec.min_run and limit and spec.min_run > limit:
        return _past_limit(
            "create.queuedResource.guaranteed.minDuration",
            f"is longer than the run limit of {to_duration_text(limit)}; ask for less",
        )
    return None


def impossibilities(
    location: Location, resource: Resource, record_bytes: int, search: Search | None = None
) -> list[Error | None]:
    """For each of its alternatives, or else for its one type."""
    spec = resource.spec
    variants = [replace(resource, spec=variant) for variant in spec.variants()] if spec.alternatives else [resource]
    return [
        impossibility(location, each, search if each.spec.pool == spec.pool else None)
        or _outgrown(location, each, record_bytes)
        for each in variants
    ]


def _outgrown(location: Location, resource: Resource, record_bytes: int) -> Error | None:
    problem = sizes.size_problem(sizes.largest_record_of(resource, location.pools[resource.spec.pool]), record_bytes)
    return Error(Code.FAILED_PRECONDITION, problem, ErrorReason.TOO_LARGE) if problem else None


def impossibility(location: Location, resource: Resource, search: Search | None = None) -> Error | None:
    """Why the request could never start, even if the fleet were idle and healthy."""
    wrong = refusal(location.fleet, resource.project, resource.spec)
    return replace(wrong, code=Code.FAILED_PRECONDITION) if wrong else misfit(location, resource, search)


def misfit(location: Location, resource: Resource, search: Search | None = None) -> Error | None:
    """The same, for a request that has no `refusal`. A search that gave up, or was not made, proves nothing."""
    pool = location.pools[resource.spec.pool]
    if message := _above_quota(pool, resource):
        return Error(Code.FAILED_PRECONDITION, message, ErrorReason.ABOVE_QUOTA)
    if message := _never_fits(search or Search(pool), pool, resource, location.time):
        return Error(Code.FAILED_PRECONDITION, message, ErrorReason.NEVER_FITS)
    return None


def _above_quota(pool: PoolIndex, resource: Resource) -> str | None:
    chips, limits_ = resource.spec.chips, pool.shares.of(resource).limits

    def too_low(tier: Tier) -> Limit | None:
        return next((limit for limit in limits_[tier] if limit.needs(chips) > limit.most), None)

    def told(limit: Limit) -> str:
        return f"{_WHOLE_LIMITS[limit.cause].format(limit.share.name and limit.share.name.name)} is {limit.most}"

    limit, as_spot = too_low(resource.spec.tier), too_low(Tier.SPOT)
    if limit is None or (resource.spec.borrow and as_spot is None):
        return None
    also = f", and {told(as_spot)}" if resource.spec.borrow and as_spot and as_spot != limit else ""
    return f"it needs {chips} chips, but {told(limit)}{also}; ask for less{', or as spot' * (as_spot is None)}"


def priority_refusal(fleet: Fleet, project: str, priority: int, field: str) -> Error | None:
    terms = fleet.project(project)
    if terms is None or terms.max_priority is None or priority <= terms.max_priority:
        return None
    problem = f"project {project} allows at most {terms.max_priority} (maxPriority); ask for less"
    return Error.about(field, Code.PERMISSION_DENIED, problem, ErrorReason.PAST_LIMIT)


def _never_fits(search: Search, pool: PoolIndex, resource: Resource, now: Millis) -> str | None:
    spec, shape = resource.spec, final_shape_of(resource)
    hosts = pool.reservations.ever_open_to(shape, lambda: free_again(spec, pool.config, now))
    if (search.is_over_budget and not shape.is_simple) or not search.never_fits(shape, hosts):
        return None
    if not search.never_fits(shape.unconstrained(), hosts):
        return "no hosts of the pool could meet its placement constraint; loosen it, or ask for less"
    if not search.never_fits(shape.unconstrained(), pool.layout.everything):
        which = "its project's reservations that have not ended" if spec.tier is Tier.RESERVED else "unreserved hosts"
        return f"it does not fit on {which}; ask for less, or in another tier"
    return f"{_too_large(pool, spec)}; ask for less"


def _too_large(pool: PoolIndex, spec: Spec) -> str:
    hosts = pool.config.hosts_for(max(node.chips for node in spec.nodes))
    largest_block = max(Counter(pool.layout.block_of).values(), default=0)
    chips = len(pool.layout.names) * pool.config.chips_per_host
    if hosts > largest_block:
        return f"a node needs {hosts} hosts in one block, but the largest block of {spec.pool} has {largest_block}"
    if spec.chips > chips:
        return f"it needs {spec.chips} chips, but pool {spec.pool} has {chips}"
    return f"its {len(spec.nodes)} nodes do not fit together into the hosts and blocks of pool {spec.pool}"
