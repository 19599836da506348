"""A waiting request asks for less, and keeps its record: its place, its job, and all that depends on it."""

from msgspec.structs import replace

from sliceq.core.index.location import Location
from sliceq.model.accelerators import type_name
from sliceq.model.commands import Loosening
from sliceq.model.constraint import counts_opportunities
from sliceq.model.errors import Code, Refused
from sliceq.model.jobs import slurm_job_in
from sliceq.model.lifecycle import QUEUED
from sliceq.model.resource import Resource, Spec, Tier


def _refused(problem: str) -> Refused:
    return Refused(Code.FAILED_PRECONDITION, problem, field="update")


def those_to_loosen(location: Location, named: list[Resource], wish: Loosening) -> list[Resource]:
    """Those that wait. It refuses where the program that made them relies on what it asked for."""
    if not (waiting := [each for each in named if each.state in QUEUED]):
        raise _refused("it has started, and only a request that waits can change its tier, size, constraint or start")
    resource, spec = waiting[0], waiting[0].spec
    if location.fleet.pools[spec.pool].is_kubernetes and not spec.job:
        raise _refused("the request stands for a Kubernetes workload; edit that instead")
    if wish.node_count or wish.chips or wish.drop_placement:
        made = location.arrays[spec.task.array] if spec.task else resource
        if slurm_job_in(made.queued_resource) is not None:
            raise _refused(
                "a job of Slurm's commands keeps its size and constraint, since its tasks are laid out on them"
            )
    return waiting


def loosened(location: Location, spec: Spec, wish: Loosening) -> Spec:
    if wish.tier:
        spec = replace(spec, tier=wish.tier, reservation=None, borrow=spec.borrow and wish.tier is Tier.ON_DEMAND)
    if wish.drop_placement:
        spec = replace(spec, constraint=None)
    if wish.drop_valid_after:
        spec = replace(spec, valid_after=None)
    if wish.borrow:
        spec = _borrowing(spec)
    if wish.node_count:
        spec = _with_fewer_nodes(spec, wish.node_count)
    if wish.pool and wish.chips:
        spec = _with_smaller_nodes(spec, location.fleet.pool_named(wish.pool) or wish.pool, wish.chips)
    return spec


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


def _with_smaller_nodes(spec: Spec, pool: str, chips: int) -> Spec:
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
    if sum((each.pool, each.sizes) == (pool, sizes) for each in alternatives) > 1:
        raise _refused(f"{type_name(pool, chips)} is one of its alternatives already")
    return replace(spec, alternatives=tuple(alternatives), is_resized=True).as_alternative(spec.chosen)
