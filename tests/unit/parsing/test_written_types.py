"""A fleet in which one pool is named like a size of another."""

import pytest

from sliceq import Refused
from sliceq.parsing import records
from sliceq.parsing.records import Channel
from tests.support.builders import LOCATION, create, location, pool
from tests.support.lab import Lab

POOLS = {"l40": pool(hosts=6), "l40-48": pool(racks={"r": {"hosts": "big1"}})}


def parsed(type_, pools=POOLS, **options):
    fleets = {LOCATION: Lab(location(pools)).location.fleet}
    return records.to_commands_for(lambda: fleets, create("a", type_, **options), Channel.REQUESTS, 0)[0]


@pytest.mark.parametrize(("type_", "others"), [("l40-48", []), ("L40-48", []), ("l40-8", ["l40-48"])])
def test_a_type_with_two_readings_is_refused_with_a_spelling_for_each(type_, others):
    with pytest.raises(Refused, match=r"write l40:48, .* such as l40-48-1"):
        parsed(type_, alternatives=others)


@pytest.mark.parametrize(
    ("type_", "meant"), [("l40:48", ("l40", 48)), ("l40-48-1", ("l40-48", 1)), ("l40-48:2", ("l40-48", 2))]
)
def test_each_reading_can_be_asked_for_and_is_stored_in_the_usual_spelling(type_, meant):
    command = parsed(type_, metadata={"acceleratorType": "l40-48"})
    assert (command.spec.pool, command.spec.chips) == meant
    assert f'{{"acceleratorType":"{type_.replace(":", "-")}"' in bytes(command.queued_resource).decode()


def test_without_the_second_pool_there_is_one_reading():
    assert parsed("l40-48", {"l40": POOLS["l40"]}).spec.chips == 48
