"""Each queue and qos: its terms, and how much of its work runs and waits."""

from collections import Counter

from sliceq.model.fleet import Queue
from sliceq.model.lifecycle import State
from sliceq.model.times import Millis
from sliceq.parsing.hostlists import abridged
from sliceq_status.console.board import Board, Json, Phase
from sliceq_status.console.totals import Unheld, unheld_chips


def _terms(name: str, queue: Queue) -> Json:
    return {
        "name": name,
        "isDefault": queue.default,
        "priority": queue.priority,
        "tier": queue.tier,
        "projects": queue.projects,
        "maxRunSeconds": queue.max_run_seconds,
        "maxHosts": queue.max_hosts,
        "maxCoresPerHost": queue.max_cores_per_host,
        "perOwner": queue.per_owner,
    }


def _rows(board: Board, kind: str, table: dict[str, Queue]) -> list[Json]:
    """`kind` is the field of a request's spec that names one. The default comes first, and then by priority."""
    running, waiting = Counter(getattr(each.spec, kind) for each in board.by_phase[Phase.RUNNING]), Counter[str]()
    oldest: dict[str | None, Millis] = {}
    for resource in board.by_phase[Phase.WAITING]:
        waiting[getattr(resource.spec, kind)] += resource.count
        if resource.state is State.WAITING_FOR_RESOURCES:
            name = getattr(resource.spec, kind)
            oldest[name] = min(oldest.get(name, resource.since), resource.since)
    return [
        _terms(name, queue)
        | {"kind": kind, "running": running[name], "waiting": waiting[name], "waitingSince": oldest.get(name)}
        for name, queue in sorted(table.items(), key=lambda item: (not item[1].default, -item[1].priority))
    ]


def _cores_left(board: Board, name: str, most: int) -> dict[str, int]:
    """Of a queue's `maxCoresPerHost`, on each host where it has work."""
    left: dict[str, int] = {}
    for resource in (each for each in board.by_phase[Phase.RUNNING] if each.spec.queue == name):
        for member, cores, _ in board.loads[resource.spec.pool].held_by(resource):
            left[member.host] = max(0, left.get(member.host, most) - cores)
    return left


def _free_chips(board: Board, name: str, unheld: dict[str, dict[str, Unheld]]) -> list[tuple[str, int]]:
    """In each pool that has some of its hosts. A chip is of no use to it without a core."""
    queue, found = board.fleet.queues[name], []
    left = _cores_left(board, name, queue.max_cores_per_host) if queue.max_cores_per_host else {}
    for pool, by_host in unheld.items() if queue.projects != () else ():
        if hosts := by_host.keys() if queue.hosts is None else by_host.keys() & queue.hosts:
            found.append((pool, sum(min(free := by_host[host].free, left.get(host, free)) for host in hosts)))
    return found


def queues(board: Board) -> Json:
    fleet, rows = board.fleet, _rows(board, "queue", board.fleet.queues)
    unheld = {pool: unheld_chips(board, pool) for pool in fleet.pools} if rows else {}
    for row in rows:
        hosts = fleet.queues[row["name"]].hosts
        row |= {"hosts": hosts and abridged(hosts), "free": _free_chips(board, row["name"], unheld)}
    return {"rows": [*rows, *_rows(board, "qos", fleet.qos)]}
