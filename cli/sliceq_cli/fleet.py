"""`sliceq fleet`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import msgspec

from sliceq import Client, HostState, HostView, SliceqError
from sliceq.model.fleet import Fleet
from sliceq_cli.fleet_changes import fleet_changes
from sliceq_cli.options import FILE, json_flag, with_client
from sliceq_cli.output import host_ranges, print_json, print_table, printable


@click.group()
def fleet() -> None:
    """Show or change the fleet."""


@fleet.command()
@json_flag
@with_client
def show(client: Client, as_json: bool) -> None:
    """Show pools, projects and reservations. With --json the result is itself a fleet file."""
    locations = {name: each for name, each in client.fleet().locations.items() if client.location in (None, name)}
    if client.location and not locations:
        raise SliceqError(f"There is no location {client.location}.")
    if as_json:
        print_json({"locations": locations})
        return
    fleets = msgspec.convert(locations, dict[str, Fleet])
    _print_pools(fleets, client.hosts())
    projects = [
        (location, name, f"{project.weight:g}", ", ".join(f"{pool}: {most}" for pool, most in project.quota.items()))
        for location, each in fleets.items()
        for name, project in (each.projects or {}).items()
    ]
    reservations = [
        (location, name, reservation.project, host_ranges(reservation.hosts), reservation.start, reservation.until)
        for location, each in fleets.items()
        for name, reservation in each.reservations.items()
    ]
    _print_more(["LOCATION", "PROJECT", "WEIGHT", "QUOTA"], projects)
    _print_more(["LOCATION", "RESERVATION", "PROJECT", "HOSTS", "FROM", "UNTIL"], reservations)


def _print_more(headers: list[str], rows: Sequence[Sequence[object]]) -> None:
    if rows:
        click.echo()
        print_table(headers, rows)


def _print_pools(fleets: dict[str, Fleet], hosts: Sequence[HostView]) -> None:
    rows = []
    for location, each in fleets.items():
        for name, pool in each.pools.items():
            own = [host for host in hosts if (host.location, host.pool) == (location, name)]
            free = sum(host.chips - host.held_chips for host in own if host.state is HostState.UP)
            chips = sum(host.chips for host in own), sum(host.held_chips for host in own), free
            driver = pool.driver.__struct_config__.tag
            rows.append((location, name, driver, pool.chips_per_host, *chips, host_ranges(pool.hosts)))
    print_table(["LOCATION", "POOL", "DRIVER", "PER HOST", "CHIPS", "HELD", "FREE", "HOSTS"], rows)


@fleet.command()
@click.argument("file", type=FILE)
@click.option("--dry-run", is_flag=True, help="Show what would change, and whether it would be refused.")
@json_flag
@with_client
def apply(client: Client, file: Path, dry_run: bool, as_json: bool) -> None:
    """Apply a fleet file to the locations that it names. It evicts nobody."""
    from sliceq.parsing.files import read_fleet_file

    wanted = read_fleet_file(file)
    applied = client.fleet().locations
    changes = fleet_changes(applied, wanted)
    locations = msgspec.to_builtins(wanted)
    if dry_run:
        _check_spares_work(client, applied, wanted)
    else:
        locations = client.apply_fleet({"locations": locations}).locations
    if as_json:
        print_json({"locations": locations, "changes": changes})
    else:
        verdict = "Nothing was applied." if dry_run else f"Applied to {', '.join(wanted)}."
        click.echo("\n".join([*map(printable, changes or ["No difference."]), verdict]))


def _check_spares_work(client: Client, applied: dict[str, Any], wanted: dict[str, Fleet]) -> None:
    from sliceq.core.lifecycle.admin import check_spares_work

    client.location = None
    hosts = client.hosts()
    for location in wanted.keys() & applied.keys():
        in_use = [host.host for host in hosts if host.location == location and host.holders]
        check_spares_work(location, msgspec.convert(applied[location], Fleet), wanted[location], in_use)
