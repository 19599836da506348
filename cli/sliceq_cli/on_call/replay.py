"""`sliceq replay`."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click
import msgspec

from sliceq import Client, SliceqError
from sliceq.model.lifecycle import FINISHED
from sliceq.model.times import Millis, to_datetime
from sliceq.views import resource_view
from sliceq_cli.describe import print_resources
from sliceq_cli.on_call.options import Log, PastTime, with_log
from sliceq_cli.options import FILE, json_flag, setting
from sliceq_cli.output import host_ranges, local_time, note, print_json, print_table, state_text

if TYPE_CHECKING:
    from sliceq.history.comparison import Comparison
    from sliceq.history.replay import Replay


@click.command()
@click.option("--until", type=PastTime(), help='Show things as they were then, such as "2h ago".')
@click.option("--verify", is_flag=True, help="Check the log, and compare it with the state topic and with status.")
@click.option("--export", type=FILE, help="Write the log here, as JSON Lines.")
@setting("--url", help="The status service that --verify compares with.")
@setting("--token", help="A bearer token, for a proxy in front of sliceq.")
@json_flag
@with_log
def replay(
    log: Log, until: Millis | None, verify: bool, export: Path | None, url: str | None, token: str | None, as_json: bool
) -> None:
    """Show, verify or export what the event log holds. It changes nothing."""
    from sliceq.history.replay import Replay

    if until is not None and (verify or export):
        raise click.UsageError("--verify and --export take the whole log, so they exclude --until.")
    comparison = _comparison(log, url, token) if verify and not log.file else None
    folded = Replay(until, comparison.observe) if comparison else Replay(until)
    with _exporting(export) as write:

        def feed(record: bytes, where: str) -> None:
            folded.feed(record, where)
            write(record)

        log.read(feed)
    if comparison:
        comparison.finish(folded.locations)
    if verify or export:
        compared = ["the state topic", *([f"status at {url}"] if url else [])] if comparison else []
        _print_verdict(folded, compared, export, as_json)
    else:
        _print_state(folded, until, as_json)


def _comparison(log: Log, url: str | None, token: str | None) -> "Comparison":
    from sliceq.history.comparison import Comparison
    from sliceq.history.sources import read_state_topic

    stored, seqs = read_state_topic(log.cluster)
    if url is None:
        note("Status is not compared, since no --url is given.")
        return Comparison(stored, seqs, None)
    with Client(url, token=token) as client:
        client.project = client.location = None
        return Comparison(stored, seqs, client.list())


@contextlib.contextmanager
def _exporting(path: Path | None) -> Iterator[Callable[[bytes], object]]:
    """The file appears only once it is whole, so a failed export never replaces a good one."""
    if path is None:
        yield lambda _: None
        return
    unfinished = path.with_name(f"{path.name}.unfinished")
    try:
        with unfinished.open("wb") as file:
            yield lambda record: file.write(record + b"\n")
        unfinished.replace(path)
    except OSError as error:
        raise SliceqError(f"{path}: {error.strerror}") from None
    finally:
        unfinished.unlink(missing_ok=True)


def _print_verdict(folded: "Replay", compared: list[str], export: Path | None, as_json: bool) -> None:
    if as_json:
        print_json({"events": folded.events, "locations": list(folded.locations), "agreesWith": compared})
        return
    click.echo(f"The log is sound: {folded.events:,} events, of {', '.join(folded.locations) or 'no location'}.")
    if compared:
        click.echo(f"It agrees with {' and with '.join(compared)}.")
    if export:
        click.echo(f"It is exported to {export}.")


def _print_state(folded: "Replay", until: Millis | None, as_json: bool) -> None:
    locations = {name: location for name, location in sorted(folded.locations.items()) if location.seq}
    resources = [resource_view(each) for location in locations.values() for each in location.resources.values()]
    not_up = [(name, host, status) for name, location in locations.items() for host, status in location.hosts.items()]
    if as_json:
        print_json(
            {
                "queuedResources": [resource.model_dump(mode="json") for resource in resources],
                "locations": msgspec.to_builtins({name: location.fleet for name, location in locations.items()}),
                "hosts": [{"location": at, "host": h, "state": s.state, "reason": s.reason} for at, h, s in not_up],
            }
        )
        return
    moment = to_datetime(max((each.time for each in locations.values()), default=0) if until is None else until)
    unfinished = [resource for resource in resources if resource.state not in FINISHED]
    finished = len(resources) - len(unfinished)
    click.echo(f"At {local_time(moment)}: {len(unfinished):,} requests unfinished, and {finished:,} finished.\n")
    pools = [
        (at, name, len(pool.layout.names) * pool.config.chips_per_host, held, host_ranges(pool.layout.names))
        for at, location in locations.items()
        for name, pool in location.pools.items()
        for held in [sum(chips.bit_count() for chips in pool.capacity.held)]
    ]
    print_table(["LOCATION", "POOL", "CHIPS", "HELD", "HOSTS"], pools)
    if not_up:
        click.echo()
        print_table(
            ["LOCATION", "HOST", "STATE", "REASON"], [(a, h, state_text(s.state), s.reason) for a, h, s in not_up]
        )
    if unfinished:
        click.echo()
        print_resources(unfinished, moment)
