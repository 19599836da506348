"""Totals: how full each pool is, and what each project uses of its quota."""

from collections import Counter, defaultdict

from sliceq.core.index.owners import Owners
from sliceq.core.index.shares import Shares
from sliceq.model.accelerators import type_name
from sliceq.model.chip_counts import held_in
from sliceq.model.fleet import EVERY_OTHER_PROJECT
from sliceq.model.resource import Resource, Tier
from sliceq.model.sizes import HostSize
from sliceq_status.access.caller import Caller
from sliceq_status.console.board import Board, Json, Phase
from sliceq_status.console.search import Search

_PROJECTS_NAMED = 200


def _named_projects(board: Board) -> set[str]:
    return set(board.fleet.projects or ()) - {EVERY_OTHER_PROJECT}


def _in_pool(board: Board, phase: Phase, pool: str) -> list[Resource]:
    return [each for each in board.by_phase[phase] if each.spec.pool == pool]


def _unheld_chips(board: Board, pool_name: str) -> dict[str, int]:
    """Why each chip that nobody holds is, or is not, free to ask for.

    What is kept for spot work counts as free, since all other work may take it.
    """
    pool = board.fleet.pools[pool_name]
    held, drained = held_in(pool_name, board.by_phase[Phase.RUNNING]), board.drained_chips(pool_name)
    claimed, on_hold, reserved = defaultdict[str, set[int]](set), Counter[str](), board.reserved(pool_name)
    for resource in (each for each in board.promised if each.spec.pool == pool_name and each.tier is not Tier.SPOT):
        on_hold.update(resource.hold or {})
        for member in resource.claim.placement if resource.claim else ():
            claimed[member.host].update(member.chips)
    counts, chips = dict.fromkeys(("unavailable", "kept", "reserved", "free"), 0), set(range(pool.chips_per_host))
    for host in pool.hosts:
        unheld = chips - held[host]
        is_closed = host in board.out_of_service or host in board.under_maintenance
        usable = set() if is_closed else unheld - {each.chip for each in drained.get(host, ())}
        kept = min(len(usable), len(usable & claimed[host]) + on_hold[host])
        counts["unavailable"] += len(unheld) - len(usable)
        counts["kept"] += kept
        counts["reserved" if host in reserved else "free"] += len(usable) - kept
    return counts


def _pool_totals(board: Board, name: str) -> Json:
    pool, waiting = board.fleet.pools[name], _in_pool(board, Phase.WAITING, name)
    running = _in_pool(board, Phase.RUNNING, name)
    used: dict[Tier, float] = dict.fromkeys(Tier, 0)
    for resource in running:
        used[resource.spec.tier] += resource.spec.chips
    return {
        "name": name,
        "hostType": type_name(name, pool.chips_per_host),
        "hosts": len(pool.hosts),
        "chips": len(pool.hosts) * pool.chips_per_host,
        "used": used,
        "unheld": _unheld_chips(board, name),
        "waiting": len(waiting),
        "waitingSince": min((each.since for each in waiting), default=None),
    }


def summary(board: Board) -> Json:
    """Projects come with those that hold the most chips first."""
    held: dict[str, float] = dict.fromkeys(_named_projects(board) | {each.project for each in board.resources}, 0)
    for resource in board.by_phase[Phase.RUNNING]:
        held[resource.project] += resource.spec.chips
    return {
        "seq": board.seq,
        "changedAt": board.changed_at,
        "pools": [_pool_totals(board, name) for name in board.fleet.pools],
        "projects": sorted(held, key=lambda project: (-held[project], project))[:_PROJECTS_NAMED],
    }


def _pool_projects(board: Board, pool: str, idle: set[str]) -> list[Json]:
    shares = Shares(pool, board.fleet, Owners(board.fleet), HostSize(board.fleet.pools[pool].chips_per_host))
    held = defaultdict[tuple[str, Tier], float](int)
    for resource in _in_pool(board, Phase.RUNNING, pool):
        shares.update(None, resource)
        held[resource.project, resource.tier] += resource.spec.chips
    waiting, waiting_chips = Counter[str](), defaultdict[str, float](int)
    for resource in _in_pool(board, Phase.WAITING, pool):
        shares.update(None, resource)
        waiting[resource.project] += 1
        waiting_chips[resource.project] += resource.spec.chips

    def quota(project: str) -> int | None:
        return terms.quota.get(pool) if (terms := board.fleet.project(project)) else None

    rows: list[Json] = [
        {
            "project": project,
            "pool": pool,
            "weight": shares.project(project).weight,
            "quota": quota(project),
            "mayAsk": board.fleet.project(project) is not None,
            "charged": shares.project(project).charged[Tier.ON_DEMAND],
            "held": {tier: held[project, tier] for tier in Tier},
            "waiting": waiting[project],
            "waitingChips": waiting_chips[project],
        }
        for project in idle | set(waiting) | {project for project, _ in held}
    ]
    return sorted(rows, key=lambda each: (-each["charged"], each["project"] == EVERY_OTHER_PROJECT, each["project"]))


def projects(board: Board, search: Search, reader: Caller) -> Json:
    """In each pool, those that the fleet names, that have a record, or that are the reader's and may ask."""
    owners = defaultdict[str, set[str]](set)
    for resource in board.resources:
        owners[resource.project].add(resource.owner or "")
    idle = {*(board.fleet.projects or ()), *filter(board.fleet.project, {*owners, *reader.projects})}
    rows = [each for pool in board.fleet.pools for each in _pool_projects(board, pool, idle)]
    return search.cut(search.among(rows, lambda it: " ".join([it["project"], *owners[it["project"]]]).casefold()), dict)
