"""Raises a running system's format level. Each provisioner does it, in order with its partition's other input."""

import asyncio
import time

from sliceq.kafka.announcements import PROVISIONER, RunningService, read_roster
from sliceq.kafka.cluster import DEADLINE_SECONDS, Cluster, Topic
from sliceq.kafka.levels import read_levels
from sliceq.kafka.topics import count_partitions
from sliceq.model.commands import RaiseFormat
from sliceq.model.errors import SliceqError, TimedOut, some
from sliceq.model.formats import LATEST
from sliceq.storage.formats import Admitted, encode_admitted

_LINGER_SECONDS = 12
"""A service that has stopped stays in its group until its session times out."""
_PATIENCE_SECONDS = 60
_POLL_SECONDS = 0.2


async def partition_levels(cluster: Cluster) -> list[int | None]:
    return await read_levels(cluster, await count_partitions(cluster, Topic.STATE))


def partitions_behind(levels: list[int | None]) -> list[int]:
    return [partition for partition, level in enumerate(levels) if level != LATEST]


async def running_services(cluster: Cluster) -> list[RunningService]:
    """All of them, or an error. One that is too old is given time to leave, in case it has just been replaced."""
    deadline = time.monotonic() + _LINGER_SECONDS
    while True:
        roster = await read_roster(cluster, DEADLINE_SECONDS)
        if roster.missing_acls:
            raise SliceqError(roster.missing_acls[0])
        if all((each.reads or 0) >= LATEST for each in roster.services) or time.monotonic() > deadline:
            return roster.services
        await asyncio.sleep(5 * _POLL_SECONDS)


def obstacle(services: list[RunningService], levels: list[int | None]) -> str | None:
    """Why the level may not be raised now."""
    if old := [f"{each} (format {each.reads})" for each in services if each.reads and each.reads < LATEST]:
        return f"These services cannot read format {LATEST}: {some(old, 50)}; update them, and try again."
    if silent := [str(each) for each in services if each.reads is None]:
        return f"These services are in a handover, and do not tell what they read: {some(silent)}; try again."
    if partitions_behind(levels) and all(each.service != PROVISIONER for each in services):
        return "No provisioner is running, and it is they who raise the level; start one, and try again."
    return None


async def raise_level(cluster: Cluster, levels: list[int | None]) -> None:
    """Returns once every partition's position has it."""
    if not (behind := partitions_behind(levels)):
        return
    record = encode_admitted(Admitted(None, RaiseFormat(LATEST)))
    async with asyncio.timeout(DEADLINE_SECONDS), cluster.producer() as producer:
        for partition in behind:
            await producer.send_and_wait(cluster.name(Topic.ADMITTED), record, partition=partition)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while behind := partitions_behind(await read_levels(cluster, len(levels))):
        if time.monotonic() > deadline:
            raise TimedOut(
                f"The upgrade has begun, but has not reached partition {some(list(map(str, behind)))}; it goes on when "
                "a provisioner does. See `sliceq doctor`, and run `sliceq upgrade` again."
            )
        await asyncio.sleep(_POLL_SECONDS)
