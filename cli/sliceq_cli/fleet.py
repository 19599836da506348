"""`sliceq fleet`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from sliceq import Client, HostState, HostView, SliceqError
from sliceq.client.fleet_views import fleets_json, hardware_of
from sliceq.model import limits
from sliceq.model.fleet import Fleet
from sliceq_cli.fleet_changes import fleet_changes
from sliceq_cli.options import FILE, json_flag, note_no_effect, with_client
from sliceq_cli.output import host_ranges, note, print_further_table, print_json, print_table, printable


@click.group()
def fleet() -> None:
    """Show or change the fleet."""


@fleet.command()
@json_flag
@with_client
def show(client: Client, as_json: bool) -> None:
    """Show pools, projects and reservations. With --json the result is itself a fleet file."""
    note_no_effect("owner", "project")
    locations = {name: each for name, each in client.fleet().locations.items() if client.location in (None, name)}
    if client.location and not locations:
        raise SliceqError(f"There is no location {client.location}.")
    if as_json:
        print_json({"locations": locations})
        return
    _print_pools(locations, client.hosts())
    projects = [
        (location, name, f"{project['weight']:g}", ", ".join(f"{pool}: {most}" for pool, most in quota.items()))
        for location, each in locations.items()
        for name, project in each.get("projects", {}).items()
        for quota in [project.get("quota", {})]
    ]
    reservations = [
        (location, name, terms["project"], host_ranges(terms["hosts"]), terms.get("from"), terms.get("until"))
        for location, each in locations.items()
        for name, terms in each.get("reservations", {}).items()
    ]
    print_further_table(["LOCATION", "PROJECT", "WEIGHT", "QUOTA"], projects)
    print_further_table(["LOCATION", "RESERVATION", "PROJECT", "HOSTS", "FROM", "UNTIL"], reservations)


def _free_chips(host: HostView) -> int:
    """At least: a chip that is drained may also be held."""
    return max(0, host.chips - host.held_chips - len(host.drained_chips)) if host.state is HostState.UP else 0


def _print_pools(locations: dict[str, Any], hosts: Sequence[HostView]) -> None:
    rows = []
    for location, each in locations.items():
        for name, pool in each["pools"].items():
            own = [host for host in hosts if (host.location, host.pool) == (location, name)]
            counts = sum(h.chips for h in own), sum(h.held_chips for h in own), sum(map(_free_chips, own))
            driver = pool["driver"]["kind"] + (f" ({pool['chip']})" if "chip" in pool else "")
            rows.append((location, name, driver, pool["chipsPerHost"], *counts, host_ranges(h.host for h in own)))
    print_table(["LOCATION", "POOL", "DRIVER", "PER HOST", "CHIPS", "HELD", "FREE", "HOSTS"], rows)


@fleet.command("import")
@click.argument("slurm_conf", type=FILE)
@click.option("--topology", type=FILE, help="Slurm's topology.conf, for racks and blocks.")
@click.option("--gres", type=FILE, help="Slurm's gres.conf, for the GPUs' types.")
@click.option(
    "--cpu-cores",
    type=click.IntRange(0, limits.CORES_PER_HOST),
    help="How many cores each GPU host gives to a cpu pool; by default a quarter of the smallest one's.",
)
def import_(slurm_conf: Path, topology: Path | None, gres: Path | None, cpu_cores: int | None) -> None:
    """Print a fleet file made from Slurm's configuration. What it leaves out is listed on standard error."""
    from sliceq.parsing.importing.slurm_fleet import import_fleet

    imported = import_fleet(slurm_conf, topology, gres, cpu_cores)
    click.echo(imported.fleet_file, nl=False)
    if imported.left_out:
        note("Left out:")
    for remark in imported.left_out:
        note(f"- {remark}")


@fleet.command()
@click.argument("file", type=FILE)
@click.option("--dry-run", is_flag=True, help="Show what would change, and whether it would be refused.")
@json_flag
@with_client
def apply(client: Client, file: Path, dry_run: bool, as_json: bool) -> None:
    """Apply a fleet file to the locations that it names. It evicts nobody."""
    from sliceq.parsing.files import read_fleet_file

    note_no_effect("location", "project")
    wanted = read_fleet_file(file)
    applied = client.fleet().locations
    changes = fleet_changes(applied, wanted)
    locations = fleets_json(wanted)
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
        check_spares_work(location, hardware_of(applied[location]), wanted[location], in_use)
