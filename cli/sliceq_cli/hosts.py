"""`sliceq host`."""

from collections.abc import Sequence

import click

from sliceq import Client, HostState, HostView, SliceqError
from sliceq.client.views import with_cause
from sliceq.model.errors import some
from sliceq.model.names import split_name
from sliceq_cli.describe import filters_in_words
from sliceq_cli.options import json_flag, note_no_effect, with_client
from sliceq_cli.output import print_json, print_table, state_text


@click.group()
def host() -> None:
    """List hosts, or take them out of service and back."""


def _print_hosts(hosts: Sequence[HostView], as_json: bool) -> None:
    if as_json:
        print_json({"hosts": [each.model_dump(mode="json") for each in hosts]})
        return
    rows = [
        (h.host, h.location, h.pool, h.rack, state_text(h.state), f"{h.held_chips}/{h.chips}", holders, why)
        for h in hosts
        for holders in [", ".join(split_name(name).id for name in h.holders)]
        for why in [with_cause(h.reason, h.cause)]
    ]
    print_table(["HOST", "LOCATION", "POOL", "RACK", "STATE", "HELD", "BY", "REASON"], rows)


@host.command("list")
@json_flag
@with_client
def list_(client: Client, as_json: bool) -> None:
    """List hosts, their states and who holds their chips."""
    note_no_effect("owner", "project")
    _print_hosts(client.hosts(), as_json)


def _locate(client: Client, names: list[str]) -> dict[str, str]:
    """Each host's location. All are found before any is changed."""
    homes: dict[str, list[str]] = {name: [] for name in names}
    for each in client.hosts():
        homes.get(each.host, []).append(each.location)
    for name, locations in homes.items():
        if not locations:
            raise SliceqError(
                f"There is no host {name}{filters_in_words(location=client.location)}; see `sliceq host list`."
            )
        if len(locations) > 1:
            raise SliceqError(f"There is a host {name} in {some(locations)}; choose with --location.")
    return {name: location for name, (location,) in homes.items()}


def _add_command(verb: str, state: HostState, summary: str) -> None:
    @host.command(verb, help=f"{summary} HOST may be a list such as gpu[01-04].")
    @click.argument("hosts", metavar="HOST...", nargs=-1, required=True)
    @click.option("--reason", help="Shown in `host list`, and kept in the event log.")
    @json_flag
    @with_client
    def command(
        client: Client, hosts: tuple[str, ...], reason: str | None, as_json: bool, cause: str | None = None
    ) -> None:
        from sliceq.parsing.hostlists import expand

        located = _locate(client, expand(",".join(hosts)))
        changed = [client.set_host(h, state, reason=reason, cause=cause, location=at) for h, at in located.items()]
        _print_hosts(changed, as_json)

    if state is not HostState.UP:
        cause_help = "An upper-case word for programs, such as ECC. Work that is lost with the host gets it too."
        command.params.insert(2, click.Option(["--cause"], help=cause_help))


_add_command("drain", HostState.DRAINING, "Keep a host's work, but give it no more.")
_add_command("down", HostState.DOWN, "Mark a host as lost, with its work.")
_add_command("resume", HostState.UP, "Put a host back in service.")
