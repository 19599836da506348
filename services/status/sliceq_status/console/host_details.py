"""One host: where it is, the health of each chip, who is on it, and what is planned for it."""

from sliceq.explain.summaries import kept_hosts
from sliceq.model.agents import machine_of
from sliceq.model.errors import Code, Refused, quoted
from sliceq.model.resource import chips_by_host
from sliceq_status.console import schedule
from sliceq_status.console.board import Board, Json, Phase


def host(board: Board, name: str) -> Json:
    if (pool_name := board.pool_of_hosts.get(name)) is None:
        raise Refused(Code.NOT_FOUND, f"there is no host {quoted(name)} in this location")
    fleet, status, periods = board.fleet, board.host_status(name), schedule.periods(board)
    rack_name, rack = next(each for each in fleet.pools[pool_name].racks.items() if name in each[1].hosts)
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
        "automatic": status.automatic,
        "chips": fleet.pools[pool_name].chips_per_host,
        "drained": board.drained[name].chips if name in board.drained else (),
        "reservations": [each for each in periods["reservations"] if name in fleet.reservations[each["name"]].hosts],
        "maintenance": [
            each
            for each in periods["maintenance"]
            if {name, machine_of(name)} & {*fleet.maintenance[each["name"]].hosts}
        ],
        "holders": [
            {"summary": board.summary(each), "chips": chips_by_host(each.placement)[name]} for each in holders.values()
        ],
        "kept": [board.summary(each) for each in board.promised if name in kept_hosts(each)],
    }
