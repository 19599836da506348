"""Requests and events, for people to read."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.text import Text

from sliceq.api.views import EventView, MaintenanceView, ResourceView
from sliceq.client import Json
from sliceq.model.accelerators import node_types
from sliceq.model.causes import further_words, why_words, with_cause
from sliceq.model.errors import some
from sliceq.model.lifecycle import OVER
from sliceq.model.names import ANY, split_name
from sliceq.model.times import SECOND, span
from sliceq_cli.jobs.job_words import counts_words, duration_words, exit_words, outcome_words
from sliceq_cli.output import console, host_ranges, local_time, note, print_table, printable, state_text

_ARRAY_LINE_SECONDS = 30


def _types(resource: ResourceView) -> str:
    return node_types(resource.pool or "", resource.node_chips)


def _stay(resource: ResourceView, now: datetime | None = None) -> str:
    """An array's tasks are in many states, so it gives its age."""
    since = resource.history[-1].time if resource.history else resource.create_time
    return span(((now or datetime.now(UTC)) - since).total_seconds()) if since else ""


def _status(resource: ResourceView) -> str:
    return resource.status or resource.state


def _why(resource: ResourceView) -> str | None:
    return further_words(resource.status, resource.reason, resource.cause)


def _result(resource: ResourceView) -> str | None:
    """Of a job that is over, or of an array so far."""
    if resource.tasks:
        return counts_words(resource.tasks.model_dump())
    if resource.outcome and resource.state in OVER:
        return exit_words(resource.outcome.model_dump())
    return None


def one_line(resource: ResourceView) -> str:
    why, result = _why(resource), _result(resource)
    line = f"{split_name(resource.name).id} is {_status(resource)}" + (f" ({why})" if why else "")
    if resource.placement and not resource.tasks:
        line += f" on {host_ranges(resource.hosts)}" + (
            f" as {resource.accelerator_type}" if resource.accelerator_type else ""
        )
    line = ", ".join([line, *_conditions(resource)])
    return printable(f"{line}: {result}" if result else line)


def _conditions(resource: ResourceView) -> list[str]:
    if resource.state in OVER:
        return []
    window, paused = resource.maintenance, f"paused ({resource.pause_cause})" if resource.pause_cause else "paused"
    ending = [f"until maintenance {window.name} at {local_time(window.start)}"] if window else []
    return ["borrowing"] * resource.borrowing + [paused] * resource.paused + ending


def terms_line(resource: ResourceView) -> str:
    """With all that `update` can change."""
    limit = f"limit {duration_words(resource.max_run_duration)}" if resource.max_run_duration else None
    end = f"ends {local_time(resource.ends_at)}" if resource.ends_at else None
    return f"{one_line(resource)}; " + ", ".join(filter(None, (f"priority {resource.priority}", limit, end)))


def window_words(window: MaintenanceView) -> str:
    start = "" if window.in_force else f" from {local_time(window.start)}"
    return f"maintenance {window.name}{start} until {local_time(window.until)}"


def ending_line(resource: ResourceView) -> str:
    """With why it never ran, if so."""
    message = (resource.outcome and resource.outcome.message) or (resource.error and resource.error.message)
    return one_line(resource) + (f": {printable(message)}" if message else "")


def _remark(resource: ResourceView) -> str | None:
    if resource.placement and not resource.tasks:
        return host_ranges(resource.hosts)
    awaited = f"after {some([split_name(each.name).id for each in resource.awaits], 3)}" if resource.awaits else None
    return _result(resource) or awaited or _why(resource)


def filters_in_words(**filters: str | None) -> str:
    """Such as ` (only project vision, state ACTIVE)`. A variable may have set one long ago, so an empty list says."""
    given = [f"{name} {value}" for name, value in filters.items() if value and value != ANY]
    return f" (only {', '.join(given)})" if given else ""


def print_resources(resources: list[ResourceView], now: datetime | None = None) -> None:
    """A column that would say the same on every row is left out."""
    names = [split_name(resource.name) for resource in resources]
    columns: dict[str, list[object]] = {
        "ID": [n.id + (f"[{r.tasks.total}]" if r.tasks else "") for n, r in zip(names, resources, strict=True)],
        "PROJECT": [name.project for name in names],
        "LOCATION": [name.location for name in names],
        "OWNER": [resource.owner for resource in resources],
        "TYPE": [_types(resource) for resource in resources],
        "TIER": [resource.tier for resource in resources],
        "STATUS": [state_text(_status(resource)) for resource in resources],
        "FOR": [_stay(resource, now) for resource in resources],
        "HOSTS/REASON": [", ".join(filter(None, (_remark(each), *_conditions(each)))) for each in resources],
    }
    for header in ("LOCATION", "OWNER", "TIER"):
        if len(set(columns[header])) == 1:
            del columns[header]
    print_table(list(columns), zip(*columns.values(), strict=True))


@contextmanager
def live_status() -> Iterator[Callable[[ResourceView], None]]:
    """On standard error: a spinner on a terminal, otherwise a line for each change that shows."""
    terminal = console(stderr=True)
    if not terminal.is_terminal:
        shown, quiet_until = "", 0.0

        def show(resource: ResourceView) -> None:
            nonlocal shown, quiet_until
            if (line := one_line(resource)) != shown and time.monotonic() >= quiet_until:
                note(shown := line)
                quiet_until = time.monotonic() + _ARRAY_LINE_SECONDS if resource.tasks else 0

        yield show
        return
    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    with Progress(*columns, console=terminal, transient=True) as progress:
        task = progress.add_task("")
        yield lambda resource: progress.update(task, description=one_line(resource))


def _why_of(event: EventView) -> str | None:
    return why_words(event.data.get("reason"), event.data.get("cause"))


def drained_words(chips: list[Json]) -> str:
    """Such as `chips 2,3 drained (fan)`."""
    by_reason: dict[str | None, list[str]] = {}
    for each in chips:
        by_reason.setdefault(with_cause(each.get("reason"), each.get("cause")), []).append(str(each["chip"]))
    return "; ".join(
        f"chip{'s' * (len(numbers) > 1)} {','.join(numbers)} drained" + (f" ({why})" if why else "")
        for why, numbers in by_reason.items()
    )


def _agent_words(agent: Json) -> str:
    if agent.get("silent"):
        return "silent, with most of its pool" if agent.get("cutOff") else "silent"
    return f"reporting ({agent['containment']})" + (f": {agent['problem']}" if agent.get("problem") else "")


def _amendment_words(data: Json) -> str:
    if spec := data.get("spec"):
        return node_types(spec["pool"], [node["chips"] for node in spec["nodes"]])
    limit = data.get("maxRun") and f"limit {span(data['maxRun'] / SECOND)}"
    return ", ".join(filter(None, (f"priority {data['priority']}", limit, data["paused"] and "paused")))


def event_line(event: EventView) -> Text | None:
    """None for the types that only sliceq itself has a use for, and for those of a newer sliceq."""
    data = event.data
    match event.type.removeprefix("sliceq."):
        case "state-changed.v1":
            hosts = host_ranges({member["host"] for member in data.get("placement", ())})
            what, details = data["to"], [hosts, _why_of(event), data.get("error", {}).get("message")]
            details += [f"({outcome_words(data['outcome'])})"] if "outcome" in data else []
            details += ["borrowing"] if data.get("borrowing") else []
        case "array-created.v1":
            at_once = f"at most {data['parallel']:,} at once" if "parallel" in data else None
            what, details = "array-created", [", ".join(filter(None, (f"{data['tasks']:,} tasks", at_once)))]
        case "chips-changed.v1":
            what, details = "chips-changed", [drained_words(data["chips"]) or "all are in service"]
        case "agent-changed.v1":
            what, details = "agent-changed", [_agent_words(data["agent"])]
        case "refused.v1":
            what, details = "refused", [data["error"]["message"]]
        case "host-changed.v1":
            what, details = data["state"], [_why_of(event)]
        case "updated.v1" | "alternative-chosen.v1" as kind:
            what, details = kind.removesuffix(".v1"), [_amendment_words(data)]
        case (
            "deleted.v1"
            | "fleet-applied.v1"
            | "format-raised.v1"
            | "restored.v1"
            | "clock-set-back.v1"
            | "checkpointed.v1"
            | "stopped-borrowing.v1"
            | "sign-in-changed.v1" as kind
        ):
            what, details = kind.removesuffix(".v1"), [data.get("name")]
        case _:
            return None
    subject = "/".join((event.subject or "").split("/")[1::2]) or "-"
    label = Text(*state_text(what))
    label.pad_right(22 - len(what))
    detail = printable(" ".join(filter(None, details)))
    line = Text.assemble((f"{event.time.astimezone():%H:%M:%S}", "dim"), f"  {subject:<28}  ", label, detail)
    line.rstrip()
    return line
