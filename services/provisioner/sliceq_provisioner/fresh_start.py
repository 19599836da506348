"""What a partition with no position starts from."""

import asyncio

from aiokafka import ConsumerRecord

from sliceq.kafka.announcements import read_roster
from sliceq.kafka.cluster import Cluster, Topic
from sliceq.kafka.levels import read_levels, system_level
from sliceq.kafka.reading import read_partition
from sliceq.model.cloudevents import decode_envelope, location_of
from sliceq.model.errors import SliceqError
from sliceq.model.formats import LATEST
from sliceq.storage.changelog import lost_state

_REBALANCE_SECONDS = 10


async def check_has_no_log(cluster: Cluster, partition: int) -> None:
    """Starting afresh on lost state would carry every command out again, and grant held chips anew."""

    def look(records: list[ConsumerRecord], _end: int) -> None:
        if any(location_of(decode_envelope(record.value)) for record in records):
            raise lost_state(partition)

    await read_partition(cluster, Topic.EVENTS, partition, look)


class StartingLevel:
    """Looked up once for all of a worker's partitions. It cannot go stale: an upgrade gives each a position."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._level: int | None = None
        self._looking = asyncio.Lock()

    async def get(self, partitions: int) -> int:
        async with self._looking:
            self._level = self._level or await self._stored(partitions) or await self._of_new_system(partitions)
            return self._level

    async def _stored(self, partitions: int) -> int | None:
        return system_level(await read_levels(self._cluster, partitions))

    async def _of_new_system(self, partitions: int) -> int:
        try:
            await asyncio.gather(*(check_has_no_log(self._cluster, each) for each in range(partitions)))
        except SliceqError:
            if level := await self._stored(partitions):  # another worker has begun meanwhile
                return level
            raise
        # Groups that a provisioner's ACLs hide are left out.
        roster = await read_roster(self._cluster, _REBALANCE_SECONDS)
        return min([LATEST, *(each.reads for each in roster.services if each.reads)])
