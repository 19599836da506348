"""The queue and the fleet as they were."""

from itertools import chain

import click

from sliceq.api.fleets import fleets_json
from sliceq.api.summaries import RequestSummary
from sliceq.api.views import resource_view
from sliceq.core.index.location import Location
from sliceq.explain.summaries import Summariser
from sliceq.explain.terms import Terms
from sliceq.log.history.replay import replay_until
from sliceq.model.arrays import Array, requests_in
from sliceq.model.causes import with_cause
from sliceq.model.chip_counts import count_chips
from sliceq.model.lifecycle import FINISHED
from sliceq.model.maintenance import Calendar
from sliceq.model.resource import Resource
from sliceq.model.times import Millis, to_datetime
from sliceq_cli.jobs.listing import print_summaries
from sliceq_cli.operate.log_options import Log
from sliceq_cli.output import host_ranges, local_time, print_json, print_table, state_text


def _unfinished(location: Location, time: Millis) -> list[RequestSummary]:
    def subject(name: str) -> Resource | Array | None:
        return location.find(name) or location.arrays.get(name)

    summariser = Summariser(Terms(location.fleet), subject, {})
    records = (each for each in location.resources.values() if each.state not in FINISHED)
    resources = chain.from_iterable(map(requests_in, records))
    return [summariser.for_people(each, is_own=True, now=time) for each in resources]


def show_past(log: Log, until: Millis | None, as_json: bool) -> None:
    folded = replay_until(log.read, until)
    locations = {name: location for name, location in sorted(folded.locations.items()) if location.seq}
    time = max((each.time for each in locations.values()), default=0) if until is None else until
    resources = [
        terms.added_to(resource_view(each), each, time)
        for location in locations.values()
        for terms in [Terms(location.fleet)]
        for record in location.resources.values()
        for each in requests_in(record)
    ]
    not_up = [(name, host, status) for name, location in locations.items() for host, status in location.hosts.items()]
    if as_json:
        print_json(
            {
                "queuedResources": [resource.model_dump(mode="json") for resource in resources],
                "locations": fleets_json({name: location.fleet for name, location in locations.items()}),
                "hosts": [
                    {"location": at, "host": h, "state": s.state, "reason": s.reason}
                    | ({"cause": s.cause} if s.cause else {})
                    for at, h, s in not_up
                ],
            }
        )
        return
    moment = to_datetime(time)
    unfinished = [each for location in locations.values() for each in _unfinished(location, time)]
    finished = len(resources) - len(unfinished)
    click.echo(f"At {local_time(moment)}: {len(unfinished):,} requests unfinished, and {finished:,} finished.\n")
    pools = [
        (at, name, chips.total, chips.held, chips.free, host_ranges(location.fleet.pools[name].hosts))
        for at, location in locations.items()
        for out_of_service in [{*location.hosts, *Calendar(location.fleet).closed(time)}]
        for counts in [count_chips(location.fleet, location.resources.values(), out_of_service, location.drained)]
        for name, chips in counts.items()
    ]
    print_table(["LOCATION", "POOL", "CHIPS", "HELD", "FREE", "HOSTS"], pools)
    if not_up:
        click.echo()
        print_table(
            ["LOCATION", "HOST", "STATE", "REASON"],
            [(a, h, state_text(s.state), with_cause(s.reason, s.cause)) for a, h, s in not_up],
        )
    if unfinished:
        click.echo()
        print_summaries(unfinished, time)
