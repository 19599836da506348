"""`sliceq token`. It edits the file, and needs no running system."""

import secrets
from pathlib import Path

import click

from sliceq import SliceqError
from sliceq.model.names import is_address
from sliceq_cli.options import FILE, json_flag, setting
from sliceq_cli.output import note, print_json, print_table

_file_option = setting("--tokens", "file", type=FILE, required=True, help="The file that status is started with.")


@click.group()
def token() -> None:
    """Make, list and revoke bearer tokens."""


@token.command()
@click.argument("user")
@_file_option
@click.option("--project", "-p", "projects", multiple=True, help="Add the user to it; * is all. Repeatable.")
@click.option("--operator", is_flag=True, help="Let the user change the fleet and hosts, and act in every project.")
@click.option("--account", help="The account on the hosts that the user's jobs run as.")
@click.option("--hosts", metavar="LIST", help="Make a host token: for the agents of these hosts, and nothing else.")
@click.option("--location", help="With --hosts: only in this location.")
@json_flag
def create(
    user: str, file: Path, projects: tuple[str, ...], operator: bool, as_json: bool, **settings: str | None
) -> None:
    """Print a new token for USER, and add its hash to the file. The user's other tokens stay good."""
    from sliceq.parsing.tokens import as_host_list, as_list, hash_token
    from sliceq_cli.tokens_editor import editing_users

    secret = f"sliceq_{secrets.token_urlsafe(32)}"
    with editing_users(file) as users:
        entry = users.setdefault(user, {})
        if projects:
            entry["projects"] = list(dict.fromkeys([*as_list(entry.get("projects")), *as_list(",".join(projects))]))
        if operator:
            entry["operator"] = "true"
        if settings["hosts"] is not None and entry.get("hosts"):
            settings["hosts"] = _merged(as_host_list(entry["hosts"]), settings["hosts"])
        entry.update({key: value for key, value in settings.items() if value is not None})
        entry["tokens"] = [*as_list(entry.get("tokens")), hash_token(secret)]
    if any(map(is_address, projects)):
        note("Warning: a status that reads only format 1 takes @ or : in a project for a broken file; update it first.")
    if any(settings.values()):
        note("Note: a status that reads only format 1 takes `account` or `hosts` for a broken file; update it first.")
    if as_json:
        print_json({"user": user, "token": secret})
    else:
        click.echo(secret)
        note(f"It cannot be shown again. {user} uses it as SLICEQ_TOKEN.")


def _merged(*lists: str) -> str:
    from sliceq.parsing import host_ranges, hostlists

    return host_ranges.compact({host for text in lists for host in hostlists.expand(text)})


@token.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
def key(file: Path) -> None:
    """Make the job key in FILE, for --job-key. Only you can read it, and a key that is there is kept."""
    from sliceq.agents.job_key import make_job_key, read_job_key

    is_new = make_job_key(file)
    read_job_key(file)
    note(f"Made {file}. Give it to every status and admission, and back it up." if is_new else f"Kept {file}.")


@token.command()
@click.argument("user")
@_file_option
def revoke(user: str, file: Path) -> None:
    """End all of USER's tokens, at once. The user's projects stay in the file."""
    from sliceq_cli.tokens_editor import editing_users

    with editing_users(file) as users:
        if user not in users:
            raise SliceqError(f"{file} has no user {user}.")
        users[user]["tokens"] = []
    note(f"{user} has no tokens now.")


@token.command("list")
@_file_option
@json_flag
def list_(file: Path, as_json: bool) -> None:
    """Check the file, and show its users."""
    from sliceq.parsing.tokens import read_tokens_file

    users = read_tokens_file(file).items()
    if as_json:
        print_json(
            [
                {"user": name, "projects": u.projects, "operator": u.operator, "tokens": len(u.tokens)}
                | u.model_dump(include={"account", "hosts", "location"}, exclude_none=True)
                for name, u in users
            ]
        )
    else:
        rows = [
            (name, ", ".join(u.projects), "yes" * u.operator, len(u.tokens), u.account or "", u.hosts or "")
            for name, u in users
        ]
        print_table(["USER", "PROJECTS", "OPERATOR", "TOKENS", "ACCOUNT", "HOSTS"], rows)
