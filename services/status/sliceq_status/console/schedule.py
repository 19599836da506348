"""Maintenance windows and reservations that are in force or still to come."""

from collections import defaultdict
from collections.abc import Iterable

from sliceq.model.times import from_rfc3339
from sliceq.parsing.hostlists import abridged
from sliceq_status.console.board import Board, Json, Phase

_LISTED = 20


def _period(board: Board, name: str, hosts: tuple[str, ...], start: str | None, until: str | None) -> Json:
    return {
        "name": name,
        "hosts": abridged(hosts),
        "hostCount": len(hosts),
        "firstHost": hosts[0] if hosts else None,
        "pools": sorted({pools[0] for host in hosts if (pools := board.pools_of_hosts.get(host))}),
        "from": start and from_rfc3339(start),
        "until": until and from_rfc3339(until),
    }


def _not_over(board: Board, periods: Iterable[Json]) -> list[Json]:
    left = (each for each in periods if each["until"] is None or board.time < each["until"])
    return sorted(left, key=lambda each: (each["from"] or 0, each["name"]))


def periods(board: Board) -> Json:
    ended = defaultdict(list)
    for resource in board.by_phase[Phase.RUNNING] if board.fleet.maintenance else ():
        if window := board.terms.maintenance_that_ends(resource, board.time):
            ended[window.name].append(resource)
    maintenance = (
        _period(board, name, each.hosts, each.start, each.until)
        | {"ends": [board.summary(it) for it in ended[name][:_LISTED]], "endCount": len(ended[name])}
        for name, each in board.fleet.maintenance.items()
    )
    reservations = (
        _period(board, name, each.hosts, each.start, each.until) | {"project": each.project}
        for name, each in board.fleet.reservations.items()
    )
    return {"maintenance": _not_over(board, maintenance), "reservations": _not_over(board, reservations)}
