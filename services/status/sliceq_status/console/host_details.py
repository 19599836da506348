"""One host: where it is, the health of each chip, who is on it, and what is planned for it."""

from sliceq.explain.summaries import kept_hosts
from sliceq.model.errors import Code, Refused, quoted
from sliceq.model.resource import chips_by_host
from sliceq_status.console import schedule
from sliceq_status.console.board import Board, Json, Phase


def host(board: Board, name: str) -> Json:
    if (pools := board.pools_of_hosts.get(name)) is None:
        raise Refused(Code.NOT_FOUND, f"there is no host {quoted(name)} in this location")
    fleet, status, periods = board.fleet, board.host_status(name), schedule.periods(board)
    rack_name, rack = next(each for each in fleet.pools[pools[0]].racks.items() if name in each[1].hosts)
    return {
        "host": name,
        "block": rack.block,
        "rack": rack_name,
        "attributes": rack.attributes,
        "state": status.state,
        "reason": status.reason,
        "cause": status.cause,
        "automatic": status.automatic,
        **_in_pool(board, name, pools[0]),
        "cpuPool": _in_pool(board, name, pools[1]) if len(pools) > 1 else None,
        "reservations": [each for each in periods["reservations"] if name in fleet.reservations[each["name"]].hosts],
        "maintenance": [each for each in periods["maintenance"] if name in fleet.maintenance[each["name"]].hosts],
        "kept": [board.summary(each) for each in board.promised if name in kept_hosts(each)],
    }


def _in_pool(board: Board, name: str, pool: str) -> Json:
    running = (each for each in board.by_phase[Phase.RUNNING] if each.spec.pool == pool)
    holders = {each.name: each for each in running for member in each.placement if member.host == name}
    return {
        "pool": pool,
        "chips": board.fleet.pools[pool].chips_per_host,
        "drained": board.drained_chips(pool).get(name, ()),
        "holders": [
            {"summary": board.summary(each), "chips": chips_by_host(each.placement)[name]} for each in holders.values()
        ],
    }
