"""A request as lists show it. Anyone who may see the queue sees this, so it has no metadata, labels or error text."""

from sliceq.model.accelerators import node_types
from sliceq.model.resource import Resource
from sliceq.parsing.hostlists import abridged
from sliceq_status.console.board import PHASES, Board, Json, hosts_of


def row(board: Board, resource: Resource) -> Json:
    standing = board.standing(resource)
    return {
        "name": resource.name,
        "owner": resource.owner,
        "size": node_types(resource.spec.pool, (node.chips for node in resource.spec.nodes), "\N{MULTIPLICATION SIGN}"),
        "chips": resource.spec.chips,
        "tier": resource.spec.tier,
        "state": resource.state,
        "phase": PHASES[resource.state],
        "reason": standing.reason if standing else resource.reason,
        "cause": None if standing else resource.cause,
        "position": standing and standing.position,
        "created": resource.spec.arrival,
        "since": resource.since,
        "expected": standing and board.forecast.get(resource.name),
        "ends": resource.deadline or resource.ends_at,
        "hosts": abridged(hosts_of(resource)),
    }
