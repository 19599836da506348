"""What `up` must know of a system's records before it makes tokens or a job key."""

import asyncio
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import msgspec
from aiokafka import TopicPartition

from sliceq import SliceqError
from sliceq.log.history.replay import Replay
from sliceq.log.history.sources import read_file
from sliceq.log.kafka.cluster import DEADLINE_SECONDS, Cluster, Topic
from sliceq.log.storage.changelog import damaged_state
from sliceq.log.storage.formats import decode_entry
from sliceq.model.arrays import Array
from sliceq.model.fleet import Fleet
from sliceq.model.records import Kind, Record
from sliceq.model.resource import Resource
from sliceq_cli.output import progress_bar


class Stored(NamedTuple):
    runs_jobs: bool = False
    has_running_jobs: bool = False
    has_sealed_jobs: bool = False

    @classmethod
    def of(cls, records: Iterable[Record | None]) -> "Stored":
        runs_jobs = has_running_jobs = has_sealed_jobs = False
        for record in records:
            runs_jobs |= isinstance(record, Fleet) and any(pool.has_agents for pool in record.pools.values())
            has_running_jobs |= isinstance(record, Resource) and record.progress is not None
            has_sealed_jobs |= isinstance(record, Resource | Array) and record.seal is not None
        return cls(runs_jobs, has_running_jobs, has_sealed_jobs)

    def check_key_may_be_made(self, key: Path) -> None:
        if self.has_sealed_jobs:
            raise SliceqError(
                f"This system has jobs that only its own job key can start, and {key} is missing. Put the key there "
                f"from your backup, or name it with --job-key. If it is lost, `sliceq token key {key}` makes a new "
                "one, and the jobs that wait will fail."
            )

    def check_tokens_may_be_made(self, tokens: Path) -> None:
        """Agents that are refused fall silent, and their jobs would be given up. While we stay down, those go on."""
        if self.has_running_jobs:
            raise SliceqError(
                f"Jobs are running, and new tokens would shut out their agents. Name this system's tokens with "
                f"--tokens. If it has none, run `sliceq token create hosts --hosts LIST --tokens {tokens} --out FILE`, "
                "restart the agents with that --token-file, and start again; or accept that anyone can run jobs, "
                "with --allow-unauthenticated."
            )


def in_export(export: Path) -> Stored:
    replay = Replay(strict=True)
    with progress_bar("Reading the export") as progress:
        read_file(export, replay.feed, progress)
    records: list[Record] = []
    for location in replay.locations.values():
        records += [location.fleet, *location.resources.values(), *location.arrays.values()]
    return Stored.of(records)


async def read_stored(cluster: Cluster, partitions: int, kinds: set[Kind]) -> Stored:
    """As far as is committed: a provisioner that was killed leaves a transaction open until the next one starts."""
    latest: dict[bytes, bytes | None] = {}
    sources = [TopicPartition(cluster.name(Topic.STATE), partition) for partition in range(partitions)]
    wanted, loop = re.compile(f"[^/]*/({'|'.join(kinds)})/".encode()), asyncio.get_running_loop()
    async with asyncio.timeout(DEADLINE_SECONDS) as deadline, cluster.consumer(fetch_max_wait_ms=10) as consumer:
        consumer.assign(sources)
        for source, end in (await consumer.end_offsets(sources)).items():
            while await consumer.position(source) < end:
                for records in (await consumer.getmany(timeout_ms=10)).values():
                    latest |= {record.key: record.value for record in records if wanted.match(record.key)}
                    deadline.reschedule(loop.time() + DEADLINE_SECONDS)
    return Stored.of(_decoded(key, value) for key, value in latest.items())


def _decoded(key: bytes, value: bytes | None) -> Record | None:
    try:
        entry = decode_entry(key, value, strict=False)
    except (msgspec.DecodeError, ValueError) as error:
        raise damaged_state(key, error) from None
    return entry and entry[1]
