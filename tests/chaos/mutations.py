"""Runs a service with one safeguard taken out, to show that the checker notices.

python -m tests.chaos.mutations NAME serve|agent ...
"""

import asyncio
import sys
import uuid
from typing import NamedTuple

from msgspec.structs import replace

from sliceq.log.kafka.cluster import Topic
from sliceq_cli.main import main
from tests.protocol.guards import START_WITHOUT_CLEARING
from tests.support.patches import Patch, applied, wrap


class Mutation(NamedTuple):
    patches: list[Patch]
    lanes: str
    faults: int
    violation: str = ""
    """How the one that it must cause begins."""


def _own_transactional_id(producer, cluster, transactional_id=None):
    return producer(cluster, transactional_id and f"{transactional_id}.{uuid.uuid4()}")


async def _events_before_state(commit, writer, records, next_offset):
    if any(record.topic is Topic.STATE for record in records):
        await commit(writer, [record for record in records if record.topic is Topic.EVENTS], None)
        await asyncio.sleep(0.3)
        records = [record for record in records if record.topic is Topic.STATE]
    await commit(writer, records, next_offset)


def _report_only_ordered_work(states, host):
    return (state for state in states(host) if state.id in host.ordered)


def _end_only_ordered_work(hold_to, kept, deadlines):
    if deadlines.kill != 0:
        hold_to(kept, deadlines)


def _leave_the_last_attempt_in(take_up, host, work, *more):
    take_up(host, replace(work, fence=None), *more)


MUTATIONS = {
    "no-fencing": Mutation(
        [wrap("sliceq.log.kafka.cluster:Cluster.producer", _own_transactional_id)], "provisioners", 5
    ),
    "no-atomic-commit": Mutation(
        [wrap("sliceq.log.kafka.transactions:Writer.commit", _events_before_state)], "provisioners", 5
    ),
    "no-agent-fencing": Mutation(
        [
            wrap("sliceq_agent.host:Host.states", _report_only_ordered_work),
            wrap("sliceq_agent.keeper_client:Kept.hold_to", _end_only_ordered_work),
            *START_WITHOUT_CLEARING,
        ],
        "hosts-given-up",
        10,
        "two jobs used",
    ),
    "no-folder-fence": Mutation(
        [wrap("sliceq_agent.host:Host._take_up", _leave_the_last_attempt_in)], "hosts-given-up", 10, "two attempts of"
    ),
}

if __name__ == "__main__":
    with applied(*MUTATIONS[sys.argv.pop(1)].patches):
        main()
