"""A waiting request asks for less, or in another queue, and keeps its place, its job and its dependants."""

from msgspec.structs import replace

from sliceq.core.index.location import Location
from sliceq.core.lifecycle.spelling import as_the_fleet_spells_it
from sliceq.model.accelerators import type_name
from sliceq.model.commands import Loosening
from sliceq.model.constraint import counts_opportunities
from sliceq.model.errors import Code, Refused
from sliceq.model.fleet import Fleet
from sliceq.model.jobs import slurm_job_in
from sliceq.model.lifecycle import QUEUED
from sliceq.model.resource import Resource, Spec, Tier
from sliceq.model.sizes import UNNAMED, Chips, Resources


def _refused(problem: str) -> Refused:
    return Refused(Code.FAILED_PRECONDITION, problem, field="update")


def those_to_loosen(location: Location, named: list[Resource], wish: Loosening) -> list[Resource]:
    """Those that wait. It refuses where the program that made them relies on what it asked for."""
    if not (waiting := [each for each in named if each.state in QUEUED]):
        raise _refused(
            "it has started, and only a request that waits can change its tier, queue, size, constraint or start"
        )
    resource, spec = waiting[0], waiting[0].spec
    if location.fleet.pools[spec.pool].is_kubernetes and not spec.job:
        raise _refused("the request stands for a Kubernetes workload; edit that instead")
    if wish.node_count or wish.pool or wish.drop_placement or (wish.resources and wish.resources.cores):
        made = location.arrays[spec.task.array] if spec.task else resource
        if slurm_job_in(made.queued_resource) is not None:
            raise _refused(
                "a job of Slurm's commands keeps its size and constraint, since its tasks are laid out on them"
            )
    return waiting


def loosened(location: Location, spec: Spec, wish: Loosening) -> Spec:
    if wish.tier:
        borrow = spec.borrow and wish.tier is Tier.ON_DEMAND
        spec = replace(spec, tier=wish.tier, asked_tier=None, reservation=None, borrow=borrow)
    if wish.drop_hosts:
        spec = replace(spec, hosts=(), exclude=())
    if wish.drop_placement:
        spec = replace(spec, constraint=None)
    if wish.drop_valid_after:
        spec = replace(spec, valid_after=None)
    if wish.node_count:
        spec = _with_fewer_nodes(spec, wish.node_count)
    if wish.pool and wish.chips is not None:
        spec = _with_smaller_nodes(spec, location.fleet.pool_named(wish.pool) or wish.pool, wish.chips)
    if wish.resources:
        spec = _with_resources(spec, wish.resources)
    spec = _with_cores_that_agree(location.fleet, spec, wish)
    if wish.queue:
        spec = _in_queue(spec, wish.queue)
    spec = as_the_fleet_spells_it(location.fleet, replace(spec, qos=wish.qos or spec.qos))
    if wish.tier and spec.tier is not wish.tier:
        raise _refused(f"its queue or qos makes it {spec.tier}; move it to another")
    return _borrowing(spec) if wish.borrow else spec


def _with_resources(spec: Spec, asked: Resources) -> Spec:
    def changed(own: Resources) -> Resources:
        return Resources(asked.cores or own.cores, asked.memory_mib or own.memory_mib)

    return replace(
        spec, nodes=tuple(replace(node, resources=changed(node.resources or UNNAMED)) for node in spec.nodes)
    )


def _with_cores_that_agree(fleet: Fleet, spec: Spec, wish: Loosening) -> Spec:
    """In a `cpu` pool a node's type is its cores, so a change of either one stands for both."""

    def size_in(pool: str, chips: Chips) -> Chips:
        """`cpu-1` is spelt out again, with its cores."""
        return 1 if fleet.pools[pool].is_cpu and chips <= fleet.pools[pool].chips_per_host else chips

    new_cores = wish.resources and wish.resources.cores
    if new_cores and not wish.pool and any(fleet.pools[each.pool].is_cpu for each in spec.variants()):
        nodes = tuple(replace(node, chips=size_in(spec.pool, node.chips)) for node in spec.nodes)
        others = tuple(replace(a, sizes=tuple(size_in(a.pool, n) for n in a.sizes)) for a in spec.alternatives)
        return replace(spec, nodes=nodes, alternatives=others, is_resized=True)
    if wish.pool and not new_cores and all(fleet.pools[each.pool].is_cpu for each in spec.variants()):
        nodes = tuple(replace(n, resources=n.resources and replace(n.resources, cores=None)) for n in spec.nodes)
        return replace(spec, nodes=nodes)
    return spec


def _in_queue(spec: Spec, queue: str) -> Spec:
    """Alternatives that the queue has no hosts for are dropped afterwards, as impossible."""
    alternatives = tuple(replace(each, queue=queue) for each in spec.alternatives)
    return replace(spec, queue=queue, alternatives=alternatives)


def _borrowing(spec: Spec) -> Spec:
    if spec.tier is not Tier.ON_DEMAND:
        raise _refused(f"only an on-demand request can borrow, and this one is {spec.tier}")
    if spec.constraint and counts_opportunities(spec.constraint):
        raise _refused("a request whose constraint counts OPPORTUNITIES cannot borrow")
    return replace(spec, borrow=True)


def _with_fewer_nodes(spec: Spec, count: int) -> Spec:
    if count > len(spec.nodes):
        raise _refused(f"a request can only get smaller, and this one's number of nodes is {len(spec.nodes)}")
    alternatives = tuple(replace(each, sizes=each.sizes[:count]) for each in spec.alternatives)
    return replace(spec, nodes=spec.nodes[:count], alternatives=alternatives, is_resized=True)


def _with_smaller_nodes(spec: Spec, pool: str, chips: Chips) -> Spec:
    """Of a request with alternatives, it changes the first in that pool, and the others stay."""
    variants = spec.variants()
    fits = [each.pool == pool and chips <= min(node.chips for node in each.nodes) for each in variants]
    if not any(fits):
        own = " or ".join(type_name(each.pool, min(node.chips for node in each.nodes)) for each in variants)
        raise _refused(f"a request can only get smaller within its pool, and this one asks for {own}")
    if not spec.alternatives:
        return replace(spec, nodes=tuple(replace(node, chips=chips) for node in spec.nodes), is_resized=True)
    number, sizes = fits.index(True), (chips,) * len(spec.nodes)
    alternatives = [*spec.alternatives]
    alternatives[number] = replace(alternatives[number], sizes=sizes)
    if (
        sum((each.pool, each.sizes, each.queue) == (pool, sizes, alternatives[number].queue) for each in alternatives)
        > 1
    ):
        raise _refused(f"{type_name(pool, chips)} is one of its alternatives already")
    return replace(spec, alternatives=tuple(alternatives), is_resized=True).as_alternative(spec.chosen)
