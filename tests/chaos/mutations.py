"""Runs a service with one safeguard taken out, to show that the checker notices.

python -m tests.chaos.mutations NAME serve|agent ...
"""

import asyncio
import sys
import uuid
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from sliceq.log.kafka.cluster import Cluster, Topic
from sliceq.log.kafka.transactions import Writer
from sliceq_agent import host
from sliceq_agent.kept import Kept
from sliceq_cli.main import main


def no_fencing():
    """Each producer has a transactional id of its own."""
    original = Cluster.producer
    Cluster.producer = lambda self, id_=None: original(self, id_ and f"{id_}.{uuid.uuid4()}")


def no_atomic_commit():
    """Events are committed first, and state a moment later."""
    original = Writer.commit

    async def commit(self, records, next_offset):
        if any(record.topic is Topic.STATE for record in records):
            await original(self, [record for record in records if record.topic is Topic.EVENTS], None)
            await asyncio.sleep(0.3)
            records = [record for record in records if record.topic is Topic.STATE]
        await original(self, records, next_offset)

    Writer.commit = commit


def no_agent_fencing():
    """An agent neither ends, reports nor waits for work that is no longer ordered."""
    states, take_up, hold_to = host.Host.states, host.Host._take_up, Kept.hold_to
    host.Host.states = lambda self: (state for state in states(self) if state.id in self.ordered)
    host.Host._take_up = lambda self, work, orders, _is_clearing: take_up(self, work, orders, False)
    host._share_chips = lambda _work, _record: False
    Kept.hold_to = lambda self, deadlines: deadlines.kill == 0 or hold_to(self, deadlines)


def no_folder_fence():
    """An attempt starts without shutting out the one before it."""
    take_up = host.Host._take_up
    host.Host._take_up = lambda self, work, *more: take_up(self, replace(work, fence=None), *more)


class Mutation(NamedTuple):
    apply: Callable[[], None]
    lanes: str
    faults: int
    violation: str = ""
    """How the one that it must cause begins."""


MUTATIONS = {
    "no-fencing": Mutation(no_fencing, "provisioners", 5),
    "no-atomic-commit": Mutation(no_atomic_commit, "provisioners", 5),
    "no-agent-fencing": Mutation(no_agent_fencing, "hosts-given-up", 10, "two jobs used"),
    "no-folder-fence": Mutation(no_folder_fence, "hosts-given-up", 10, "two attempts of"),
}

if __name__ == "__main__":
    MUTATIONS[sys.argv.pop(1)].apply()
    main()
