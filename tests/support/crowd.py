"""A full location of 16,384 hosts with a long queue, written straight to the `state` topic.

The core places the first requests. The rest are copies of those that wait, which saves a minute of admitting them.
"""

import asyncio
import itertools
import random

from msgspec.structs import replace

from sliceq.log.kafka.cluster import Topic, partition_of
from sliceq.log.storage.formats import POSITION_KEY, Position, encode, encode_key
from sliceq.model.formats import CURRENT
from sliceq.model.records import Key, Kind
from sliceq.parsing import records
from sliceq.runtime.clock import now
from sliceq.simulation.simulator import Simulator
from tests.support.builders import LOCATION, create, location, name_of, pool

_HOSTS, _RACK_HOSTS, _BLOCK_RACKS = 16_384, 16, 16
_PLACED = 1500
_PROJECTS = ["vision", "speech", "language", "robotics", "biology", "climate", "search", "agents"]


def _commands():
    racks = {
        f"r{n}": {"hosts": f"n[{first:05}-{first + _RACK_HOSTS - 1:05}]", "block": f"b{n // _BLOCK_RACKS}"}
        for n, first in enumerate(range(0, _HOSTS, _RACK_HOSTS))
    }
    yield {"applyFleet": {"locations": {LOCATION: location({"gpu": pool(racks=racks)})}}}
    chance = random.Random(1)
    for n in range(_PLACED):
        size, project = chance.choice([4, 8, 16, 32, 64, 128, 512]), chance.choice(_PROJECTS)
        command = create(f"job-{n}", f"gpu-{size}", project=project, max_run=3600 * chance.randint(1, 24))
        yield {"owner": f"user{n % 300}", **command}


def _crowd(requests):
    simulator = Simulator({}, lambda _: None)
    simulator.advance(now())
    for document in _commands():
        for command in records.to_commands(document, records.channel_of(document), simulator.now):
            simulator.submit(command)
    state = simulator.locations[LOCATION]
    found = dict(state.records())
    waiting = [each for each in state.resources.values() if not each.placement and each.hold is None]
    for n, model in zip(range(_PLACED, requests), itertools.cycle(waiting)):
        name, seq = name_of(f"job-{n}", model.project), state.seq + n
        spec = replace(model.spec, nodes=(replace(model.spec.nodes[0], id=f"job-{n}"),))
        copy = replace(model, name=name, uid=f"{LOCATION}/{seq}", first_seq=seq, last_seq=seq, spec=spec)
        found[Key(LOCATION, Kind.RESOURCE, name)] = copy
    return found, Position(0, len(found), {LOCATION: (state.seq + requests, state.time)}, {}, CURRENT)


def write_crowd(cluster, requests):
    found, position = _crowd(requests)
    pairs = [*((encode_key(key), encode(record)) for key, record in found.items()), (POSITION_KEY, encode(position))]

    async def write():
        topic, partition = cluster.name(Topic.STATE), partition_of(LOCATION, cluster.new_partitions)
        async with cluster.producer() as producer:
            for start in range(0, len(pairs), 5000):
                sent = [await producer.send(topic, v, k, partition) for k, v in pairs[start : start + 5000]]
                await asyncio.gather(*sent)

    asyncio.run(write())
