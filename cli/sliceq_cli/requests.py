"""The user's commands."""

import json
import sys
from pathlib import Path
from typing import Any

import click

from sliceq import Client, Ended, ResourceView, SliceqError, State
from sliceq.client.asking import queued_resource
from sliceq.client.client import has_reached
from sliceq.model.lifecycle import OVER
from sliceq_cli.asking import ask_options, to_ask
from sliceq_cli.describe import event_line, filters_in_words, live_status, one_line, print_resource, print_resources
from sliceq_cli.options import FILE, Duration, is_typed, json_flag, note_no_effect, request_id_option, with_client
from sliceq_cli.output import console, note, print_json
from sliceq_cli.why.words import print_activities

_STATE = click.Choice([state.value for state in State], case_sensitive=False)


def _report(resource: ResourceView, as_json: bool) -> None:
    if as_json:
        print_json(resource.model_dump(mode="json"))
    else:
        click.echo(one_line(resource))


def _wait(client: Client, name: str, state: str, timeout: float | None) -> ResourceView:
    with live_status() as show:

        def show_unless_last(resource: ResourceView) -> None:
            if not has_reached(resource, State(state)):  # that line is the command's result
                show(resource)

        return client.wait(name, state, timeout=timeout, on_change=show_unless_last)


def _command_in_file(client: Client, name: str | None, path: Path, request_id: str | None) -> dict[str, Any]:
    """The file holds a whole command, the body of its `create`, or a bare `queuedResource`."""
    from sliceq.parsing.files import read_json_object

    document = read_json_object(path)
    if "tpu" in document:
        document = {"queuedResource": document}
    command = document if "create" in document else {"create": document}
    create = command["create"]
    if not isinstance(create, dict):
        raise SliceqError(f"{path}: create must be an object")
    if name:
        create.pop("queued_resource_id", None)
        create["queuedResourceId"] = name.rpartition("/")[2]
    if name and "/" in name:
        create["parent"] = client.full_name(name).rpartition("/queuedResources/")[0]
    elif "parent" not in create:
        create["parent"] = client.parent()
    if request_id:
        create.pop("request_id", None)
        create["requestId"] = request_id
    return command


def _is_repeatable(command: dict[str, Any]) -> bool:
    """Then the answer may be to an earlier run, whose request has been deleted since."""
    return any(command["create"].get(key) for key in ("requestId", "request_id"))


def _try(client: Client, command: dict[str, Any], as_json: bool) -> None:
    verdict = client.submit_dry_run(command)
    if as_json:
        print_json(verdict.model_dump(mode="json"))
    elif verdict.state is not State.FAILED:
        print_activities(verdict, is_dry_run=True)
    if verdict.state is State.FAILED:
        raise Ended(verdict.message)


@click.command()
@click.argument("name", metavar="[ID]", required=False)
@click.option("--file", "-f", type=FILE, help="A create command, or a queuedResource, as JSON; - is standard input.")
@ask_options
@click.option("--heartbeat-timeout", type=Duration(), help="End it unless it is renewed this often.")
@click.option("--stop-timeout", type=Duration(), help="Once it ends, keep its chips this long for its work to stop.")
@click.option("--dry-run", is_flag=True, help="Say whether and when it would start, and queue nothing.")
@click.option("--wait", "then_wait", is_flag=True, help="Wait until it is ACTIVE.")
@click.option("--timeout", type=Duration(), help="With --wait: stop waiting after this long. It stays queued.")
@request_id_option
@json_flag
@with_client
def create(
    client: Client,
    name: str | None,
    file: Path | None,
    dry_run: bool,
    then_wait: bool,
    timeout: float | None,
    request_id: str | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Ask for chips."""
    if timeout is not None and not then_wait:
        note("Note: --timeout has no effect without --wait. A run limit is --for.")
    if file:
        if any(map(is_typed, flags)):
            raise click.UsageError("With --file, the file alone says what is asked for.")
        command = _command_in_file(client, name, file, request_id)
    elif name:
        accelerator_type, options = to_ask(flags)
        command = client.create_command(name, queued_resource(accelerator_type, **options), request_id)
    else:
        raise click.UsageError("Give an ID and --type, or --file.")
    if dry_run:
        _try(client, command, as_json)
        return
    resource = ResourceView.model_validate(client.submit(command))
    if resource.state is State.DELETING and not _is_repeatable(command):
        raise Ended(f"{resource.name} ended at once, and its location keeps no finished records; --dry-run says why")
    if then_wait and resource.state is not State.FAILED:
        resource = _wait(client, resource.name, State.ACTIVE, timeout)
    _report(resource, as_json)
    if resource.state is State.FAILED and resource.error:
        raise Ended(resource.error.message)


@click.command()
@click.argument("name")
@json_flag
@with_client
def get(client: Client, name: str, as_json: bool) -> None:
    """Show a request, its chips and its history."""
    resource = client.get(name)
    if as_json:
        _report(resource, as_json)
    else:
        print_resource(resource)


@click.command("list")
@click.option("--state", "states", type=_STATE, multiple=True, metavar="STATE", help="Only this state. Repeatable.")
@click.option("--live", is_flag=True, help="Leave out finished requests. The default on a terminal.")
@click.option("--all", "-a", "everything", is_flag=True, help="Finished ones too. The default in a pipe and in JSON.")
@json_flag
@with_client
def list_(client: Client, states: tuple[str, ...], live: bool, everything: bool, as_json: bool) -> None:
    """List requests, oldest first."""
    if live and everything:
        raise click.UsageError("--live and --all exclude each other.")
    owner = client.owner if is_typed("owner") else None  # the variable says who asks
    found = list(client.list(states, owner=owner))
    only_live = live or (sys.stdout.isatty() and not (everything or states or as_json))
    resources = [each for each in found if not (only_live and each.state in OVER)]
    if as_json:
        print_json({"queuedResources": [each.model_dump(mode="json") for each in resources], "nextPageToken": ""})
        return
    if resources:
        print_resources(resources)
    else:
        only = filters_in_words(project=client.project, location=client.location, owner=owner, state="/".join(states))
        note(f"No {'live ' * only_live}requests{only}.")
    if not live and (hidden := len(found) - len(resources)):
        note(f"{hidden:,} finished; --all shows them.")


@click.command()
@click.argument("name")
@click.option("--state", type=_STATE, default="ACTIVE", metavar="STATE", help="DELETING waits until it is gone.")
@click.option("--timeout", type=Duration(), help="Exit with status 3 after this long.")
@json_flag
@with_client
def wait(client: Client, name: str, state: str, timeout: float | None, as_json: bool) -> None:
    """Wait until a request reaches a state."""
    _report(_wait(client, name, state, timeout), as_json)


@click.command()
@click.argument("name", required=False)
@click.option("--from-start", is_flag=True, help="Begin with the oldest event, not with the next.")
@json_flag
@with_client
def watch(client: Client, name: str | None, from_start: bool, as_json: bool) -> None:
    """Follow events as they happen."""
    note_no_effect("owner")
    terminal = console()
    for event in client.watch(name, from_start=from_start):
        if as_json:
            click.echo(json.dumps(event.model_dump(mode="json", exclude_unset=True)))
        elif line := event_line(event):
            terminal.print(line, soft_wrap=True)


def _verb(verb: str, summary: str) -> click.Command:
    @click.command(verb, help=summary)
    @click.argument("name")
    @request_id_option
    @json_flag
    @with_client
    def command(client: Client, name: str, as_json: bool, **arguments: Any) -> None:
        _report(getattr(client, verb)(name, **arguments), as_json)

    return command


release = _verb("release", "Give the chips back, or leave the queue. The record stays.")
release.params.insert(
    1, click.Option(["--stopped-attempt"], type=click.IntRange(1), help="This attempt's work has stopped: do not wait.")
)
renew = _verb("renew", "Send a request's heartbeat.")
reset = _verb("reset", "Have the driver stop and start the nodes where they are.")
delete = _verb("delete", "Remove a request's record, which frees its name.")
delete.params.insert(1, click.Option(["--force"], is_flag=True, help="Even if it holds chips."))
