"""`sliceq create`, `list` and `watch`."""

import json
import sys
from functools import partial
from pathlib import Path
from typing import Any

import click

from sliceq import Client, Ended, ResourceView, SliceqError, State, Status
from sliceq.api.queued_resources import queued_resource
from sliceq.model.jobs import OutcomeStatus
from sliceq.model.lifecycle import OVER
from sliceq_cli.jobs.describe import event_line, filters_in_words, print_resources
from sliceq_cli.jobs.request_flags import after_options, array_option, ask_options, to_ask
from sliceq_cli.jobs.selection import chosen_owner, mine_option, report, states_option
from sliceq_cli.jobs.waiting import await_state
from sliceq_cli.jobs.why.words import print_activities
from sliceq_cli.options import FILE, Duration, is_typed, json_flag, note_no_effect, request_id_option, with_client
from sliceq_cli.output import console, note, print_json
from sliceq_cli.slow_answers import after, answer_to, through_outages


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


def try_out(client: Client, command: dict[str, Any], as_json: bool) -> None:
    verdict = client.submit_dry_run(command)
    if as_json:
        print_json(verdict.model_dump(mode="json"))
    elif verdict.state is not State.FAILED:
        print_activities(verdict.model_dump(mode="json"), is_dry_run=True)
    if verdict.state is State.FAILED:
        raise Ended(verdict.message)


@click.command()
@click.argument("name", metavar="[ID]", required=False)
@click.option("--file", "-f", type=FILE, help="A create command, or a queuedResource, as JSON; - is standard input.")
@ask_options
@after_options
@array_option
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
        try_out(client, command, as_json)
        return
    resource = ResourceView.model_validate(answer_to(client, command, note, after(timeout if then_wait else None)))
    if resource.state is State.DELETING and not _is_repeatable(command):
        raise Ended(f"{resource.name} ended at once, and its location keeps no finished records; --dry-run says why")
    if then_wait and resource.state is not State.FAILED:
        resource = through_outages(partial(await_state, client, resource.name, State.ACTIVE, timeout), after(timeout))
    report(resource, as_json)
    if resource.state is State.FAILED and resource.error:
        raise Ended(resource.error.message)


@click.command("list")
@click.argument("array", required=False)
@click.option(
    "--status",
    "statuses",
    type=click.Choice([each.value for each in Status], case_sensitive=False),
    multiple=True,
    metavar="STATUS",
    help="Only this status, such as QUEUED, RUNNING or FAILED. Repeatable.",
)
@states_option
@click.option(
    "--outcome",
    "outcomes",
    type=click.Choice([each.value for each in OutcomeStatus], case_sensitive=False),
    multiple=True,
    metavar="STATUS",
    help="Only jobs and tasks that ended so, such as FAILED or TIMED_OUT. Repeatable.",
)
@mine_option
@click.option("--live", is_flag=True, help="Leave out finished requests. The default on a terminal.")
@click.option("--all", "-a", "everything", is_flag=True, help="Finished ones too. The default in a pipe and in JSON.")
@click.option("--tasks", is_flag=True, help="A line for each task of an array. The default in JSON.")
@json_flag
@with_client
def list_(
    client: Client,
    array: str | None,
    statuses: tuple[str, ...],
    states: tuple[str, ...],
    outcomes: tuple[str, ...],
    mine: bool,
    live: bool,
    everything: bool,
    tasks: bool,
    as_json: bool,
) -> None:
    """List requests, oldest first, with one line for an array. With ARRAY, list its tasks."""
    if live and everything:
        raise click.UsageError("--live and --all exclude each other.")
    owner = chosen_owner(client, mine)
    whole_arrays = not (tasks or array or as_json or outcomes or statuses)
    in_states = states or (OVER if outcomes else ())
    found = list(client.list(in_states, statuses=statuses, owner=owner, array=array, whole_arrays=whole_arrays))
    if outcomes:
        found = [each for each in found if each.outcome and each.outcome.status in outcomes]
    only_live = live or (sys.stdout.isatty() and not (everything or statuses or states or outcomes or array or as_json))
    resources = [each for each in found if not (only_live and each.state in OVER)]
    if as_json:
        print_json({"queuedResources": [each.model_dump(mode="json") for each in resources], "nextPageToken": ""})
        return
    if resources:
        print_resources(resources)
    else:
        only = filters_in_words(
            project=client.project,
            location=client.location,
            owner=owner,
            array=array,
            status="/".join(statuses),
            state="/".join(states),
            outcome="/".join(outcomes),
        )
        note(f"No {'live ' * only_live}requests{only}.")
    if State.FAILED in states and not outcomes:
        note("Note: a job that ran and failed has the state SUSPENDED; --status FAILED lists all failures.")
    if not live and (hidden := len(found) - len(resources)):
        note(f"{hidden:,} finished; --all shows them.")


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
