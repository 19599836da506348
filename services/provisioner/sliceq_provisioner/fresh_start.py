"""Whether a partition with no position may start afresh."""

from aiokafka import ConsumerRecord

from sliceq.log.kafka.cluster import Cluster, Topic
from sliceq.log.kafka.reading import read_partition
from sliceq.log.storage.changelog import lost_state
from sliceq.model.cloudevents import decode_envelope, location_of


async def check_has_no_log(cluster: Cluster, partition: int) -> None:
    """Starting afresh on lost state would carry every command out again, and grant held chips anew."""

    def look(records: list[ConsumerRecord], _end: int) -> None:
        if any(location_of(decode_envelope(record.value)) for record in records):
            raise lost_state(partition)

    await read_partition(cluster, Topic.EVENTS, partition, look)
