"""A scheduling pass: start what can start, by priority and then arrival."""

from sliceq.core.attempts import start
from sliceq.core.scheduling.packing import Packing, pack
from sliceq.core.scheduling.pool import PoolIndex
from sliceq.core.turn import Turn
from sliceq.model.lifecycle import State
from sliceq.model.resource import Resource


def run_pass(turn: Turn, pool: PoolIndex) -> None:
    resources, lines = turn.location.resources, pool.queue.lines
    shapes = set(lines)
    while shapes and pool.capacity.free_chips:
        shape = min(shapes, key=lambda shape: lines[shape][0])
        resource = resources[lines[shape][0].name]
        packing = _find_room(pool, resource)
        if packing:
            start(turn, resource, pool.placement(resource.spec, packing))
        elif not pool.config.backfill:
            break
        if not packing or shape not in lines:
            shapes.remove(shape)
    for name in list(pool.untried):
        turn.move(resources[name], State.WAITING_FOR_RESOURCES)
    pool.needs_pass = False


def _find_room(pool: PoolIndex, resource: Resource) -> Packing | None:
    sizes, hosts = [node.chips for node in resource.spec.nodes], pool.layout.everything
    elsewhere = resource.failed_hosts and pack(pool.capacity, sizes, hosts & ~pool.layout.set_of(resource.failed_hosts))
    return elsewhere or pack(pool.capacity, sizes, hosts)
