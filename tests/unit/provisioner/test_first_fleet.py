"""A location's first fleet is judged at the system's level, though its log begins at the first."""

import json

import pytest

from sliceq.kafka.cluster import Topic
from sliceq.model.settings import Settings
from sliceq.parsing import records
from sliceq.storage.formats import Admitted, Origin, decode_position
from sliceq_provisioner.shard import Shard
from tests.support.builders import location


@pytest.mark.parametrize(("level", "types"), [(1, ["refused"]), (2, ["fleet-applied", "format-raised"])])
def test_a_first_fleet_that_needs_format_2_makes_a_whole_location_or_none(level, types):
    document = {"applyFleet": {"locations": {"lab": location(projects={"vision@gpu": {}})}}}
    (command,) = records.to_commands(document, records.Channel.ADMIN, 0)
    shard = Shard(0, Settings(), level)
    shard.admit(Admitted(Origin(records.Channel.ADMIN, 0, 0, 0), command), 0)
    written = shard.take_output().records
    events = [json.loads(record.value) for record in written if record.topic is Topic.EVENTS]
    assert [event["type"].split(".")[1] for event in events] == types
    assert decode_position(shard.position_record(1).value).keys == len(written) - len(events) == level - 1
