"""A request as lists show it. Anyone who may see the queue sees this, so it has no metadata, labels or error text."""

from collections import Counter

from sliceq.model.accelerators import node_types
from sliceq.model.causes import Cause
from sliceq.model.resource import Resource
from sliceq.model.status import UNFINISHED, status_of
from sliceq.parsing.hostlists import abridged
from sliceq_status.access.caller import Caller
from sliceq_status.console.board import PHASES, Board, Json, Phase, hosts_of
from sliceq_status.store.arrays import liveliest


def _held_back_by(board: Board, resource: Resource) -> Cause | None:
    if resource.spec.paused:
        return Cause.PAUSED
    if not resource.blocked:
        return None
    array = board.arrays.get(resource.spec.task.array) if resource.spec.task else None
    return Cause.ARRAY_LIMIT if array and not (array.awaits or resource.awaits) else Cause.DEPENDENCY


def why_it_waits(board: Board, resource: Resource) -> str | None:
    """A cause stands for the reason that it has only borrowed."""
    standing = board.standing(resource)
    return (_held_back_by(board, resource) or standing.reason) if standing else None


def row(board: Board, resource: Resource) -> Json:
    standing, phase = board.standing(resource), PHASES[resource.state]
    return {
        "name": resource.name,
        "owner": resource.owner,
        "size": node_types(resource.spec.pool, (node.chips for node in resource.spec.nodes), "\N{MULTIPLICATION SIGN}"),
        "chips": resource.spec.chips,
        "tier": resource.spec.tier,
        "borrowing": resource.borrowing,
        "state": resource.state,
        "status": UNFINISHED.get(resource.state, "ENDED"),
        "phase": phase,
        "reason": standing.reason if standing else resource.reason,
        "cause": _held_back_by(board, resource) if standing else resource.cause,
        "position": standing and standing.position,
        "created": resource.spec.arrival,
        "since": resource.since,
        "expected": standing and board.forecast.get(resource.name),
        "ends": resource.deadline or resource.ends_at,
        "hosts": abridged(hosts_of(resource)),
    }


def row_for(reader: Caller, board: Board, resource: Resource) -> Json:
    """How a job ended is its project's business."""
    outcome = resource.outcome if reader.sees_details_of(resource) else None
    ending = {"exitCode": outcome.exit_code, "signal": outcome.signal} if outcome else {}
    return row(board, resource) | {"status": _status_for(reader, resource)} | ending


def _status_for(reader: Caller, resource: Resource) -> str:
    return status if reader.sees_status(resource.project, status := status_of(resource)) else "ENDED"


def array_row(reader: Caller, board: Board, name: str) -> Json:
    tasks = board.tasks[name]
    state = liveliest(Counter(task.state for task in tasks))
    sample = next(task for task in tasks if task.state is state)
    counts = Counter(_status_for(reader, task) for task in tasks)
    own: Json = {"name": name, "tasks": counts.most_common(), "hosts": "", "ends": None}
    if PHASES[state] is Phase.FINISHED:
        telling = next((task for task in tasks if not task.has_succeeded), sample)
        own["status"] = _status_for(reader, telling)
    return row(board, sample) | own
