"""The `why` command itself."""

import click
from click.core import ParameterSource

from sliceq import Client
from sliceq.model.times import Millis
from sliceq_cli.jobs.filters import filters_in_words
from sliceq_cli.jobs.why.words import print_activities, print_queue
from sliceq_cli.operate.log_options import Log, with_log
from sliceq_cli.options import json_flag, note_no_effect, with_client
from sliceq_cli.output import print_json
from sliceq_cli.time_types import PastTime


@click.command()
@click.argument("name", required=False)
@click.option("--at", type=PastTime(), help='As things were then, such as "2h ago". It reads the event log.')
@json_flag
@with_client
@with_log
def why(log: Log, client: Client, name: str | None, at: Millis | None, as_json: bool) -> None:
    """Say why a request waits and when it should start. Without NAME, sum up the queue."""
    note_no_effect("owner")
    if log.file or at is not None or _names_only_kafka():
        from sliceq_cli.jobs.why.from_log import explain_from_log

        view = explain_from_log(log, client, name, at).model_dump(mode="json")
    else:
        view = client.read_why(name)
    if as_json:
        print_json(view)
    elif name:
        print_activities(view)
    else:
        print_queue(view, filters_in_words(project=client.project, location=client.location))


def _names_only_kafka() -> bool:
    """Status answers faster than a fold of the log, so it is asked unless Kafka is named more pointedly."""
    rank = [ParameterSource.DEFAULT, ParameterSource.ENVIRONMENT, ParameterSource.COMMANDLINE]
    kafka, url = (click.get_current_context().get_parameter_source(flag) or rank[0] for flag in ("kafka", "url"))
    return rank.index(kafka) > rank.index(url)
