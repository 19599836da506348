"""What any release has stored opens whole. The fixtures are recordings: add to them, and never rewrite one."""

import json
from pathlib import Path

import pytest

from sliceq.client.views import resource_view
from sliceq.core.index.location import Location
from sliceq.core.state.fold import fold
from sliceq.model.cloudevents import decode_event
from sliceq.model.formats import LATEST
from sliceq.model.settings import Settings
from sliceq.storage import formats
from sliceq.storage.changelog import Changelog
from sliceq_provisioner.shard import Shard

FIXTURES = Path(__file__).parents[2] / "fixtures"

pytestmark = pytest.mark.parametrize("folder", [FIXTURES / f"format-{n}" for n in range(1, LATEST + 1)])


def lines(path):
    return path.read_bytes().splitlines()


def restored(folder):
    changelog, shard = Changelog(), Shard(0, Settings())
    for offset, line in enumerate(lines(folder / "state.tsv")):
        key, _, value = line.partition(b"\t")
        changelog.feed(offset, key, value or None)
    shard.restore(*changelog.take())
    return shard.locations["lab"]


def test_stored_state_shows_as_it_did(folder):
    resources = restored(folder).resources
    recorded = [json.loads(line) for line in lines(folder / "views.jsonl")]
    assert len(resources) == len(recorded)
    for view in recorded:
        assert view.items() <= resource_view(resources[view["name"]]).model_dump(mode="json").items()


def test_stored_events_fold_to_the_stored_state(folder):
    location = Location("lab")
    for event in filter(None, map(decode_event, lines(folder / "events.jsonl"))):
        fold(location, event)
    assert dict(location.records()) == dict(restored(folder).records())


def test_admitted_commands_are_written_as_they_were(folder):
    for line in lines(folder / "admitted.jsonl"):
        assert formats.encode_admitted(formats.decode_admitted(line)) == line


def test_state_is_written_as_it_was_at_each_records_own_level(folder):
    for key, _, value in (line.partition(b"\t") for line in lines(folder / "state.tsv")):
        if key == formats.POSITION_KEY:
            assert formats.encode(formats.decode_position(value), formats.format_of(value)) == value
        elif value:
            assert formats.encode(formats.decode_entry(key, value, strict=True)[1], formats.format_of(value)) == value
