"""`sliceq create`."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from sliceq import Client, Ended, ResourceView, SliceqError, State
from sliceq.api.queued_resources import queued_resource
from sliceq_cli.jobs.request_flags import after_options, array_option, ask_options, to_ask
from sliceq_cli.jobs.selection import report
from sliceq_cli.jobs.wait import await_state
from sliceq_cli.jobs.why.words import print_activities
from sliceq_cli.options import FILE, Duration, is_typed, json_flag, request_id_option, with_client
from sliceq_cli.output import note, print_json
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
