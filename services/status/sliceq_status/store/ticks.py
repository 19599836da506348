"""Ticks show the provisioner that renewals can get through, so that it may count silence."""

import asyncio

from aiokafka.errors import KafkaError, TopicAuthorizationFailedError

from sliceq.log.storage.formats import Tick
from sliceq.model.times import SECOND, Millis
from sliceq.runtime.clock import now
from sliceq_status.store.catalog import Catalog
from sliceq_status.store.publisher import Publisher

_FASTEST: Millis = 250
_SLOWEST: Millis = 5 * SECOND


def tick_interval(timeout: Millis) -> Millis:
    """Short enough that an outage too brief to notice cannot use up a timeout."""
    return max(_FASTEST, min(_SLOWEST, timeout // 8))


async def send_ticks(publisher: Publisher, topic: str, paths: int, catalog: Catalog) -> None:
    """Only for locations that have a heartbeat to judge, so an idle system stays idle."""
    sent: dict[str, Millis] = {}
    while True:
        await asyncio.sleep(_FASTEST / SECOND)
        if not catalog.table.caught_up:
            continue  # this replica takes no renewals yet
        for location, timeout in catalog.shortest_heartbeats().items():
            tick = Tick(location, paths, tick_interval(timeout))
            if abs(now() - sent.get(location, 0)) + _FASTEST // 2 >= tick.interval:
                sent[location] = now()
                try:
                    await asyncio.gather(*(publisher.send_tick(topic, tick, path) for path in range(paths)))
                except TopicAuthorizationFailedError:
                    raise  # or no heartbeat would ever be judged, and nothing would say why
                except (KafkaError, TimeoutError):
                    pass  # a lost tick is exactly the signal of an outage
