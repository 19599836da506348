"""Why each chip that nobody holds is, or is not, free to ask for."""

from collections import Counter, defaultdict

from sliceq.model.resource import Tier
from sliceq_status.console.board import Board, Phase


def unheld_chips(board: Board, pool_name: str) -> dict[str, int]:
    """What is kept for spot work counts as free, since all other work may take it."""
    pool = board.fleet.pools[pool_name]
    held, claimed, on_hold = defaultdict[str, set[int]](set), defaultdict[str, set[int]](set), Counter[str]()
    for resource in board.by_phase[Phase.RUNNING]:
        for member in resource.placement:
            held[member.host].update(member.chips)
    for resource in (each for each in board.promised if each.tier is not Tier.SPOT):
        on_hold.update(resource.hold or {})
        for member in resource.claim.placement if resource.claim else ():
            claimed[member.host].update(member.chips)
    counts, chips = dict.fromkeys(("unavailable", "kept", "reserved", "free"), 0), set(range(pool.chips_per_host))
    for host in pool.hosts:
        unheld = chips - held[host]
        is_closed = host in board.out_of_service or host in board.under_maintenance
        usable = set() if is_closed else unheld - board.drained_chips(host)
        kept = min(len(usable), len(usable & claimed[host]) + on_hold[host])
        counts["unavailable"] += len(unheld) - len(usable)
        counts["kept"] += kept
        counts["reserved" if host in board.reserved else "free"] += len(usable) - kept
    return counts
