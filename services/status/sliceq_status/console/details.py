"""What the page of a request or an array needs beyond its view in the API."""

from sliceq.model.arrays import Array
from sliceq.model.errors import Code, Refused
from sliceq.model.resource import Resource
from sliceq_status.access.caller import Caller
from sliceq_status.console.attempts import attempts
from sliceq_status.console.board import Board, Json
from sliceq_status.console.rows import array_row, row_for

_LISTED = 50


def _row_of(reader: Caller, board: Board, name: str) -> Json | None:
    if name in board.tasks:
        return array_row(reader, board, name)
    return row_for(reader, board, board.by_name[name]) if name in board.by_name else None


def _dependents(reader: Caller, board: Board, name: str) -> list[str]:
    subjects: list[Resource | Array] = [*board.resources, *board.arrays.values()]
    found = (each.name for each in subjects if each.awaits and any(it.name == name for it in each.awaits))
    return [each for each in found if (sample := board.sample(each)) and reader.sees_details_of(sample)]


def request(board: Board, name: str, reader: Caller) -> Json:
    row, resource = _row_of(reader, board, name), board.sample(name)
    if row is None or resource is None:
        raise Refused(Code.NOT_FOUND, f"{name[:500]} was not found")
    if not reader.sees_details_of(resource):
        return row
    spec, terms, pool = resource.spec, board.fleet.project(resource.project), board.fleet.pools.get(resource.spec.pool)
    array = board.arrays.get(spec.task.array) if spec.task else None
    awaited = [*resource.awaits, *(array.awaits if array else ())]
    dependents = _dependents(reader, board, name)
    return row | {
        "attempts": [] if name in board.tasks else attempts(resource),
        "hasConstraint": spec.constraint is not None,
        "validAfter": spec.valid_after,
        "validUntil": spec.valid_until,
        "paused": any(each.spec.paused for each in board.tasks.get(name, [resource])),
        "ownersOnly": terms is not None and terms.owners_only,
        "hasAgents": pool is not None and pool.has_agents,
        "awaited": {each.name: _row_of(reader, board, each.name) for each in awaited[:_LISTED]},
        "dependents": [_row_of(reader, board, each) for each in dependents[:_LISTED]],
        "dependentCount": len(dependents),
    }
