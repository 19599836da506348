"""Which log to read, and times in the past."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from sliceq.model.times import Millis
from sliceq_cli.kafka_options import SecurityFlags, security_options
from sliceq_cli.options import FILE, Command, setting, together
from sliceq_cli.output import progress_bar
from sliceq_cli.serve import topic_prefix_option

if TYPE_CHECKING:
    from sliceq.kafka.cluster import Cluster

_UNSECURED = SecurityFlags()

kafka_options = together(
    setting("--kafka", default="127.0.0.1:9092", metavar="HOST:PORT", help="Brokers, separated by commas."),
    topic_prefix_option,
    security_options,
)


def cluster_of(kafka: str, topic_prefix: str, flags: SecurityFlags = _UNSECURED) -> "Cluster":
    from sliceq.kafka.cluster import Cluster

    return Cluster(kafka, topic_prefix, connect_seconds=3, security=flags.security)


@dataclass(frozen=True)
class Log:
    file: Path | None
    kafka: str
    topic_prefix: str
    kafka_flags: SecurityFlags = _UNSECURED

    @property
    def cluster(self) -> "Cluster":
        return cluster_of(self.kafka, self.topic_prefix, self.kafka_flags)

    def read(self, feed: Callable[[bytes, str], None], since: Millis | None = None) -> None:
        from sliceq.history import sources

        with progress_bar("Reading the log") as progress:
            if self.file:
                sources.read_file(self.file, feed, progress)
            else:
                sources.read_events_topic(self.cluster, feed, progress, since)


def with_log(command: Command) -> Command:
    """Passes a `Log` as the first argument."""

    @click.option("--events", type=FILE, help="Read this export, or a simulation's events, and nothing else.")
    @kafka_options
    @functools.wraps(command)
    def reading(
        *given: Any, events: Path | None, kafka: str, topic_prefix: str, kafka_flags: SecurityFlags, **arguments: Any
    ) -> Any:
        return command(Log(events, kafka, topic_prefix, kafka_flags), *given, **arguments)

    return reading
