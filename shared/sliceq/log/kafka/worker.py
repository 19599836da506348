"""A service that turns input partitions into transactions: admission, or the provisioner."""

from collections.abc import Callable

from starlette.applications import Starlette

from sliceq.log.kafka.cluster import Cluster, Topic
from sliceq.log.kafka.failures import naming_denials
from sliceq.log.kafka.group import GroupMember, WorkerOptions
from sliceq.log.kafka.partition_loop import Processor
from sliceq.log.kafka.topics import Partitions, prepare_topics, read_record_bytes
from sliceq.runtime.web import probe_routes


class Worker:
    def __init__(
        self,
        cluster: Cluster,
        name: str,
        inputs: list[Topic],
        new_processor: Callable[[Topic, int, Partitions, int], Processor],
        options: WorkerOptions,
    ) -> None:
        self._cluster = cluster
        self._partitions: Partitions = {}
        self._record_bytes = 0
        self._member = GroupMember(
            cluster,
            name,
            inputs,
            lambda topic, partition: new_processor(topic, partition, self._partitions, self._record_bytes),
            options,
        )

    def app(self) -> Starlette:
        return Starlette(routes=probe_routes(self._member.not_ready))

    async def run(self) -> None:
        self._partitions = await prepare_topics(self._cluster)
        self._record_bytes = await read_record_bytes(self._cluster)
        with naming_denials(self._cluster):
            await self._member.warm_up(self._partitions)
            await self._member.run()

    async def leave(self) -> None:
        await self._member.leave()
