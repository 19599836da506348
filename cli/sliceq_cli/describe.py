"""Requests and events, for people to read."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.text import Text

from sliceq.client.views import EventView, ResourceView, with_cause
from sliceq.model.accelerators import node_types
from sliceq.model.names import ANY, split_name
from sliceq.model.times import span
from sliceq_cli.output import console, host_ranges, local_time, note, print_table, printable, state_text


def _types(resource: ResourceView) -> str:
    return node_types(resource.pool or "", resource.node_chips)


def _stay(resource: ResourceView, now: datetime | None = None) -> str:
    if not resource.history:
        return ""
    return span(((now or datetime.now(UTC)) - resource.history[-1].time).total_seconds())


def _why(resource: ResourceView) -> str:
    why = with_cause(resource.reason, resource.cause)
    return f" ({printable(why)})" if why else ""


def one_line(resource: ResourceView) -> str:
    hosts = f" on {host_ranges(resource.hosts)}" if resource.placement else ""
    return f"{split_name(resource.name).id} is {resource.state}{_why(resource)}{hosts}"


def filters_in_words(**filters: str | None) -> str:
    """Such as ` (only project vision, state ACTIVE)`. A variable may have set one long ago, so an empty list says."""
    given = [f"{name} {value}" for name, value in filters.items() if value and value != ANY]
    return f" (only {', '.join(given)})" if given else ""


def print_resources(resources: list[ResourceView], now: datetime | None = None) -> None:
    """A column that would say the same on every row is left out."""
    names = [split_name(resource.name) for resource in resources]
    columns: dict[str, list[object]] = {
        "ID": [name.id for name in names],
        "PROJECT": [name.project for name in names],
        "LOCATION": [name.location for name in names],
        "OWNER": [resource.owner for resource in resources],
        "TYPE": [_types(resource) for resource in resources],
        "TIER": [resource.tier for resource in resources],
        "STATE": [state_text(resource.state) for resource in resources],
        "FOR": [_stay(resource, now) for resource in resources],
        "HOSTS/REASON": [host_ranges(r.hosts) if r.placement else with_cause(r.reason, r.cause) for r in resources],
    }
    for header in ("LOCATION", "OWNER", "TIER"):
        if len(set(columns[header])) == 1:
            del columns[header]
    print_table(list(columns), zip(*columns.values(), strict=True))


def print_resource(resource: ResourceView) -> None:
    state = state_text(resource.state) + Text(_why(resource), style="default")
    stay = "" if resource.redacted else f" for {_stay(resource)}"
    fields = {
        "Name": resource.name,
        "State": state + Text(stay + ", resetting" * resource.resetting, style="default"),
        **{f"{step.reason} by".capitalize(): step.actor for step in resource.history if step.actor},
        "Error": resource.error and resource.error.message,
        "Type": _types(resource),
        "Tier": resource.tier,
        "Owner": resource.owner,
        "Priority": resource.priority,
        "Attempt": resource.attempt,
        "Ends": resource.ends_at and local_time(resource.ends_at),
        "Notice ends" if resource.reason == "PREEMPTED" else "Must stop by": resource.deadline
        and local_time(resource.deadline),
    }
    print_table(None, [(label, value) for label, value in fields.items() if value])
    if resource.redacted:
        note("The rest is shown only to members of its project.")
        return
    shares: dict[tuple[str, str], list[str]] = {}
    for member in resource.placement:
        shares.setdefault((member.node, ",".join(map(str, member.chips))), []).append(member.host)
    if shares:
        print()
        print_table(["NODE", "HOSTS", "CHIPS"], [(n, host_ranges(hosts), c) for (n, c), hosts in shares.items()])
    print()
    print_table(
        ["TIME", "STATE", "REASON"],
        [(local_time(s.time), state_text(s.state), with_cause(s.reason, s.cause)) for s in resource.history],
    )


@contextmanager
def live_status() -> Iterator[Callable[[ResourceView], None]]:
    """On standard error: a spinner on a terminal, otherwise a line for each change that shows."""
    terminal = console(stderr=True)
    if not terminal.is_terminal:
        shown = ""

        def show(resource: ResourceView) -> None:
            nonlocal shown
            if (line := one_line(resource)) != shown:
                note(shown := line)

        yield show
        return
    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    with Progress(*columns, console=terminal, transient=True) as progress:
        task = progress.add_task("")
        yield lambda resource: progress.update(task, description=one_line(resource))


def _why_of(event: EventView) -> str | None:
    return with_cause(event.data.get("reason"), event.data.get("cause"))


def event_line(event: EventView) -> Text | None:
    """None for the types that only sliceq itself has a use for, and for those of a newer sliceq."""
    data = event.data
    match event.type.removeprefix("sliceq."):
        case "state-changed.v1":
            hosts = host_ranges({member["host"] for member in data.get("placement", ())})
            what, details = data["to"], [hosts, _why_of(event), data.get("error", {}).get("message")]
        case "refused.v1":
            what, details = "refused", [data["error"]["message"]]
        case "host-changed.v1":
            what, details = data["state"], [_why_of(event)]
        case "format-raised.v1":
            what, details = "format-raised", [f"to {data['format']}"]
        case "deleted.v1" | "fleet-applied.v1" as kind:
            what, details = kind.removesuffix(".v1"), []
        case _:
            return None
    subject = "/".join((event.subject or "").split("/")[1::2]) or "-"
    label = state_text(what)
    label.pad_right(22 - len(what))
    detail = printable(" ".join(filter(None, details)))
    line = Text.assemble((f"{event.time.astimezone():%H:%M:%S}", "dim"), f"  {subject:<28}  ", label, detail)
    line.rstrip()
    return line
