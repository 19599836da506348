"""`up --this-host`: a system whose one host is this machine."""

import dataclasses
import re
import socket
from pathlib import Path
from typing import NamedTuple

import yaml

from sliceq import SliceqError
from sliceq.model.agents import machine_of
from sliceq.model.fleet import CPU, Fleet
from sliceq_agent.discovery import this_machine
from sliceq_cli.stack.credentials import host_token_file, kept_secret, own_token, write_privately
from sliceq_cli.stack.stack import Agents, StackSettings

LOCATION = "local"


class ThisHost(NamedTuple):
    settings: StackSettings
    location: str
    token: str | None
    """Its starter's, unless the users come from their own file."""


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
    write_privately(data / "this-host.yaml", yaml.safe_dump(fleet, sort_keys=False))
    return data / "this-host.yaml"


def has_machine_changed(differences: list[str]) -> bool:
    """Whether the running fleet lacks something of `write_fleet`'s. Any other difference is an operator's own work."""
    return any(re.search(r": add\b|\.chipsPerHost: \d+ -> \d+$", line) for line in differences)


def _location_of(host: str, fleets: dict[str, Fleet]) -> str:
    for location, fleet in fleets.items():
        if any(pool.has_agents and host in map(machine_of, pool.hosts) for pool in fleet.pools.values()):
            return location
    raise SliceqError(f"No pool with the driver `agent` has this machine, {host}; add it, or leave out --fleet.")


def with_this_host(settings: StackSettings, fleets: dict[str, Fleet]) -> ThisHost:
    """Every user of a machine can reach its ports, so status and the broker both ask who calls."""
    data, host = settings.data, socket.gethostname()
    location, tokens = _location_of(host, fleets), settings.exposure.tokens or data / "tokens.yaml"
    token = None if settings.exposure.tokens else own_token(tokens, data)
    secured = dataclasses.replace(
        settings,
        exposure=dataclasses.replace(settings.exposure, tokens=tokens),
        agents=Agents(location, [host], host_token_file(tokens, data, location, [host])),
        broker_password=None if settings.kafka else kept_secret(data / "kafka-password"),
    )
    secured.exposure.check(settings.bind)
    return ThisHost(secured, location, token)
