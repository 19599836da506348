"""`up --this-host`: a system whose one host is this machine."""

import re
import socket
from pathlib import Path

import yaml

from sliceq import SliceqError
from sliceq.model.fleet import CPU, Fleet
from sliceq_agent.hardware import this_machine
from sliceq_cli.stack import data_folder
from sliceq_cli.stack.credentials import write_privately
from sliceq_cli.stack.settings import Agents

LOCATION = "local"


def write_fleet(data: Path) -> Path:
    """Afresh at each start, so that a change in the machine shows as a difference from the running fleet."""
    machine = this_machine()
    pool = {
        "chipsPerHost": machine.chips,
        **({} if machine.accelerators else {"chip": CPU}),
        "driver": {"kind": "agent"},
        "racks": {"here": {"hosts": socket.gethostname()}},
    }
    fleet = {"locations": {LOCATION: {"pools": {machine.pool: pool}}}}
    with data_folder.taken(data):
        write_privately(data / "this-host.yaml", yaml.safe_dump(fleet, sort_keys=False))
    return data / "this-host.yaml"


def has_machine_changed(differences: list[str]) -> bool:
    """Whether the running fleet lacks something of `write_fleet`'s. Any other difference is an operator's own work."""
    return any(re.search(r": add\b|\.chipsPerHost: \d+ -> \d+$", line) for line in differences)


def own_agent(fleets: dict[str, Fleet]) -> Agents:
    host = socket.gethostname()
    for location, fleet in fleets.items():
        if any(pool.has_agents and host in pool.hosts for pool in fleet.pools.values()):
            return Agents(location, [host])
    raise SliceqError(f"No pool with the driver `agent` has this machine, {host}; add it, or leave out --fleet.")
