"""A request as this fleet spells it: its pool, its sizes and its queue."""

from msgspec.structs import replace

from sliceq.core.state.policies import in_its_queue
from sliceq.model.accelerators import parse_type, type_name
from sliceq.model.fleet import Fleet, Pool
from sliceq.model.resource import Alternative, Node, Spec
from sliceq.model.sizes import ALL, Chips


def as_the_fleet_spells_it(fleet: Fleet, spec: Spec) -> Spec:
    """`H100-8` is `h100-8`. What cannot be spelt stays as it is, for `refusal` to find."""
    spec = in_its_queue(fleet, spec)
    if not spec.alternatives:
        return _with_its_type(fleet, spec)
    spelt: dict[object, Alternative] = {}
    for variant, each in zip(spec.variants(), spec.alternatives, strict=True):
        typed = _with_its_type(fleet, variant)
        sizes = tuple(node.chips for node in typed.nodes)
        after = min(each.after, spelt.get(key := (typed.pool, sizes, each.queue), each).after)  # named twice, it is one
        spelt[key] = replace(each, pool=typed.pool, sizes=sizes, after=after)
    own = _with_its_type(fleet, spec)
    chosen = list(spelt).index((own.pool, tuple(node.chips for node in own.nodes), own.queue))
    return replace(spec, alternatives=tuple(spelt.values())).as_alternative(chosen)


def _with_its_type(fleet: Fleet, spec: Spec) -> Spec:
    """Sizes are read again, since `V4-8` counts cores only once it is known to be `v4`."""
    if (name := fleet.pool_named(spec.pool)) is None:
        return spec
    nodes = spec.nodes
    if name != spec.pool:
        types = [parse_type(name + type_name(spec.pool, node.chips)[len(spec.pool) :]) for node in nodes]
        nodes = tuple(replace(node, chips=size[1]) for node, size in zip(nodes, types, strict=True) if size)
        if len(nodes) != len(spec.nodes):
            return spec
    pool = fleet.pools[name]
    if pool.is_cpu or any(0 < node.chips < 1 for node in nodes):
        nodes = tuple(replace(node, chips=_chips_in(pool, node)) for node in nodes)
    return spec if nodes is spec.nodes else replace(spec, pool=name, nodes=nodes)


def _chips_in(pool: Pool, node: Node) -> Chips:
    if pool.is_cpu and node.chips in (0, 1):  # `cpu-1 --cores 8` is `cpu-8`
        cores = (node.resources and node.resources.cores) or 1
        return pool.chips_per_host if cores == ALL else cores
    exact = round(node.chips * pool.parts_per_chip) / pool.parts_per_chip
    is_rounded = any(round(exact, digits) == node.chips for digits in range(2, 17))  # as 0.33 is a third
    return exact if 0 < exact < 1 and is_rounded else node.chips
