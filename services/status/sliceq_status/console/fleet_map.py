"""The map of a pool, and what is on one host."""

from collections import defaultdict
from typing import NamedTuple

from sliceq.model.errors import Code, Refused, quoted
from sliceq.model.fleet import HostState, HostStatus, Reservation
from sliceq.model.resource import Tier
from sliceq.parsing.hostlists import abridged
from sliceq_status.console.board import Board, Json, Phase, kept_hosts
from sliceq_status.console.rows import row

_UP = HostStatus(HostState.UP)
_LISTED = 20


class _Look(NamedTuple):
    """How a host is drawn. Most hosts look like others, so each look is sent once."""

    state: HostState
    kept: bool
    reserved: bool
    shares: tuple[tuple[tuple[str, Tier], int], ...]


def _reservations(board: Board) -> dict[str, Reservation]:
    return {name: each for name, each in board.fleet.reservations.items() if each.is_in_force(board.time)}


def _out_of_service(board: Board, hosts: list[str]) -> list[Json]:
    groups: dict[HostStatus, list[str]] = defaultdict(list)
    for host in hosts:
        if status := board.out_of_service.get(host):
            groups[status].append(host)
    return [
        {
            "state": status.state,
            "reason": status.reason,
            "cause": status.cause,
            "first": group[0],
            "hosts": abridged(group),
        }
        for status, group in sorted(groups.items(), key=lambda item: -len(item[1]))[:_LISTED]
    ]


def pool_map(board: Board, name: str) -> Json:
    pool = board.fleet.pools.get(name)
    if pool is None:
        raise Refused(Code.NOT_FOUND, f"there is no pool {quoted(name)} in this location")
    shares: dict[str, dict[tuple[str, Tier], int]] = defaultdict(dict)
    for resource in board.by_phase[Phase.RUNNING]:
        holder = resource.project, resource.spec.tier
        for member in resource.placement:
            shares[member.host][holder] = shares[member.host].get(holder, 0) + len(member.chips)
    promised = [each for each in board.promised if each.spec.pool == name]
    kept = {host for each in promised for host in kept_hosts(each)}
    reserved = {host for each in _reservations(board).values() for host in each.hosts}
    numbers: dict[_Look, int] = {}

    def look_of(host: str) -> int:
        state = board.out_of_service.get(host, _UP).state
        look = _Look(state, host in kept, host in reserved, tuple(sorted(shares[host].items())))
        return numbers.setdefault(look, len(numbers))

    blocks: dict[str | None, list[Json]] = defaultdict(list)
    for rack_name, rack in pool.racks.items():
        blocks[rack.block].append({"name": rack_name, "hosts": rack.hosts, "looks": list(map(look_of, rack.hosts))})
    return {
        "pool": name,
        "chipsPerHost": pool.chips_per_host,
        "blocks": [{"name": block, "racks": racks} for block, racks in blocks.items()],
        "looks": [
            look._asdict() | {"shares": [{"project": p, "tier": t, "chips": chips} for (p, t), chips in look.shares]}
            for look in numbers
        ],
        "kept": [row(board, each) for each in promised[:_LISTED]],
        "outOfService": _out_of_service(board, pool.hosts),
    }


def host(board: Board, name: str) -> Json:
    sites = (
        (pool_name, rack_name, rack)
        for pool_name, pool in board.fleet.pools.items()
        for rack_name, rack in pool.racks.items()
        if name in rack.hosts
    )
    if (site := next(sites, None)) is None:
        raise Refused(Code.NOT_FOUND, f"there is no host {quoted(name)} in this location")
    pool_name, rack_name, rack = site
    status = board.out_of_service.get(name, _UP)
    holders = {each.name: each for each in board.by_phase[Phase.RUNNING] for m in each.placement if m.host == name}
    return {
        "host": name,
        "pool": pool_name,
        "block": rack.block,
        "rack": rack_name,
        "attributes": rack.attributes,
        "state": status.state,
        "reason": status.reason,
        "cause": status.cause,
        "chips": board.fleet.pools[pool_name].chips_per_host,
        "reservations": {id_: each.project for id_, each in _reservations(board).items() if name in each.hosts},
        "holders": [
            row(board, each) | {"chipsHere": sum(len(m.chips) for m in each.placement if m.host == name)}
            for each in holders.values()
        ],
        "kept": [row(board, each) for each in board.promised if name in kept_hosts(each)],
    }
