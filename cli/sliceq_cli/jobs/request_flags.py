"""The flags with which `create`, `submit` and `run` say what they want."""

import re
from typing import Any, cast

import click

from sliceq.api.queued_resources import Options
from sliceq.model.errors import quoted
from sliceq.model.resource import Tier
from sliceq_cli.options import Pair, together
from sliceq_cli.output import note
from sliceq_cli.time_types import Limit, Moment

ask_options = together(
    click.option("--type", "-t", "accelerator_type", help="A pool and a size, such as h100-16."),
    click.option("--or", "alternatives", metavar="TYPE", multiple=True, help="Another type that would do. Repeatable."),
    click.option("--or-after", type=Limit(), multiple=True, help="Try those only after this wait; or one for each."),
    click.option("--nodes", type=click.IntRange(1), default=1, help="How many slices of that type."),
    click.option("--spot", is_flag=True, help="Outside quota, but it may be preempted."),
    click.option("--borrow", is_flag=True, help="Over quota, start anyway, and risk preemption until there is room."),
    click.option("--reserved", is_flag=True, help="On any of the project's reservations."),
    click.option("--reservation", help="On this reservation."),
    click.option("--for", "max_run", type=Limit(), help="The run limit, counted from ACTIVE."),
    click.option("--priority", type=int, help="Higher goes first, within the project."),
    click.option("--requeue", is_flag=True, help="Queue again after a preemption or a lost host."),
    click.option(
        "--resumable", is_flag=True, help="It saves itself within a notice, so it can requeue and take turns."
    ),
    click.option("--paused", is_flag=True, help="Do not start before `update --resume`."),
    click.option("--valid-after", type=Moment(is_later=True), help="Start no sooner: a time, or a duration from now."),
    click.option("--valid-until", type=Moment(), help="Give up if not started by then."),
    click.option("--tag", "tags", multiple=True, help="A tag that its hosts carry. Repeatable."),
    click.option("--placement", help="A constraint on its hosts, such as fabric=ib."),
    click.option("--same-rack", is_flag=True, help="All of its hosts in one rack."),
    click.option("--relax-after", type=Limit(), help="With --same-rack: take any racks after waiting this long."),
    click.option(
        "--notify",
        metavar="WHEN",
        multiple=True,
        help="Be told of any of start, end, fail, time-limit, invalid-depend, preempt, requeue and time-limit-50, -80 "
        "or -90; with array-tasks, for each task.",
    ),
    click.option("--notify-to", metavar="TARGET", multiple=True, help="Where, of `notify-targets`. Repeatable."),
    click.option("--runtime-version", help="Passed on to the driver."),
    click.option("--label", "labels", type=Pair(), multiple=True, help="Stored with each node. Repeatable."),
    click.option("--metadata", type=Pair(), multiple=True, help="Stored with each node, for drivers. Repeatable."),
)
after_options = together(
    *(
        click.option(flag, metavar="NAME", multiple=True, help=f"Wait until that request or array {until}. Repeatable.")
        for flag, until in {
            "--after": "has succeeded",
            "--after-any": "has ended",
            "--after-failure": "has failed",
            "--after-start": "has started",
        }.items()
    )
)
array_option = click.option("--array", metavar="INDEXES", help="Tasks ID-N, such as 0-999, or 0-999%20 for 20 at once.")


def to_ask(flags: dict[str, Any]) -> tuple[str, Options]:
    """The type, and the client's keyword arguments."""
    options = dict(flags)
    accelerator_type, spot = options.pop("accelerator_type"), options.pop("spot")
    reserved = options.pop("reserved") or options["reservation"]
    if accelerator_type is None:
        raise click.UsageError("Missing option '--type', such as --type h100-8.")
    if spot and reserved:
        raise click.UsageError("--spot excludes --reserved and --reservation.")
    if options["borrow"] and (spot or reserved):
        raise click.UsageError("--borrow excludes --spot, --reserved and --reservation.")
    options["alternatives"] = _alternatives(options["alternatives"], options.pop("or_after"))
    if options["relax_after"] is not None and not options["same_rack"]:
        raise click.UsageError("--relax-after goes with --same-rack.")
    if options["notify_to"] and not options["notify"]:
        raise click.UsageError("--notify-to goes with --notify.")
    options["tier"] = Tier.RESERVED if reserved else Tier.SPOT if spot else Tier.ON_DEMAND
    options["labels"], options["metadata"] = (
        _table("--label", options["labels"]),
        _table("--metadata", options["metadata"]),
    )
    return _type(accelerator_type), cast(Options, options)


def _alternatives(types: tuple[str, ...], waits: tuple[float | None, ...]) -> list[tuple[str, float] | str]:
    if waits and (not types or len(waits) not in (1, len(types)) or None in waits):
        raise click.UsageError("--or-after goes with --or: give one duration for all of them, or one for each.")
    waits = waits if len(waits) > 1 else (waits or (None,)) * len(types)
    types = tuple(_type(each, "--or") for each in types)
    return [(each, wait) if wait else each for each, wait in zip(types, waits, strict=True)]


def _type(text: str, flag: str = "-t") -> str:
    """Slurm's `gpu:h100:8` is `h100:8`."""
    if re.fullmatch(r"([0-9]+-)?[0-9]+(:[0-9]+)+|[0-9]+", text):
        raise click.UsageError(f"{flag} is a type such as h100-8, not {text}; a time limit is --for.")
    return text.removeprefix("gpu:") if text.count(":") == 2 else text


def _table(flag: str, pairs: tuple[tuple[str, str], ...]) -> dict[str, str]:
    table = dict(pairs)
    for key in sorted({key for key, value in pairs if table[key] != value}):
        note(f"Note: {flag} gives {quoted(key)} more than one value; the last one counts.")
    return table
