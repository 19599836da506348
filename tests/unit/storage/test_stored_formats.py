"""What any release has stored opens whole. The fixtures are recordings: add to them, and never rewrite one."""

import json
from pathlib import Path

import pytest

from sliceq.api.views import resource_view
from sliceq.log.history.replay import Replay
from sliceq.log.storage import formats
from sliceq.log.storage.changelog import Changelog
from sliceq.log.storage.formats import Admitted, Origin
from sliceq.model.cloudevents import encode_event
from sliceq.model.errors import Code
from sliceq.model.events import FormatRaised
from sliceq.model.formats import CURRENT
from sliceq.model.records import Kind
from sliceq.model.settings import Settings
from sliceq.parsing import records
from sliceq_provisioner.shard import Shard
from tests.support.builders import create, name_of, verb

FIXTURES = Path(__file__).parents[2] / "fixtures"

pytestmark = pytest.mark.parametrize("folder", [FIXTURES / f"format-{n}" for n in range(1, CURRENT)])


def lines(path):
    return path.read_bytes().splitlines()


def shard_of(folder):
    changelog, shard = Changelog(), Shard(0, Settings())
    for offset, line in enumerate(lines(folder / "state.tsv")):
        key, _, value = line.partition(b"\t")
        changelog.feed(offset, key, value or None)
    shard.restore(*changelog.take())
    return shard


def restored(folder):
    return shard_of(folder).locations["lab"]


def test_stored_state_shows_as_it_did(folder):
    resources = restored(folder).resources
    recorded = [json.loads(line) for line in lines(folder / "views.jsonl")]
    assert len(resources) == len(recorded)
    for view in recorded:
        shown = resource_view(resources[view["name"]]).model_dump(mode="json")
        if error := shown["error"]:  # these formats stored no reason
            assert error.pop("reason") == Code(error["code"]).name
        for step, shown_step in zip(view.pop("history"), shown["history"], strict=True):
            assert step.items() <= shown_step.items()
        assert view.items() <= shown.items()


def test_stored_events_fold_to_the_stored_state(folder):
    replay = Replay(strict=True)
    for record in lines(folder / "events.jsonl"):
        replay.feed(record, "here")
    assert dict(replay.locations["lab"].records()) == dict(restored(folder).records())


def data_of(record):
    return json.loads(record.replace(b'+cpu"', b'"'))["data"]  # see test_twins.py


def test_admitted_commands_lose_nothing(folder):
    for line in lines(folder / "admitted.jsonl"):
        assert data_of(formats.encode(formats.decode_admitted(line))) == data_of(line)


def test_state_loses_nothing_when_it_is_written_again(folder):
    for key, _, value in (line.partition(b"\t") for line in lines(folder / "state.tsv")):
        if value and key != formats.POSITION_KEY:
            again = data_of(formats.encode(formats.decode_entry(key, value, strict=True)[1]))
            parts = again.pop("waiting", {}) | again.pop("currentAttempt", {})  # format 3 has gathered these fields
            assert again | parts == data_of(value)


def test_a_migrated_request_keeps_the_very_bytes_of_its_queued_resource(folder):
    record = next(line for line in lines(folder / "state.tsv") if b"/resource/" in line and b"{" in line).partition(
        b"\t"
    )[2]
    unusual = b'{"note":["\\u00e9",1e-07,1.50],'
    resource = formats.decode_record(
        Kind.RESOURCE, record.replace(b'"queuedResource":{', b'"queuedResource":' + unusual)
    )
    assert bytes(resource.queued_resource).startswith(unusual)


def test_a_provisioner_goes_on_from_it_and_the_whole_log_folds_to_what_it_then_has(folder):
    shard = shard_of(folder)
    location = shard.locations["lab"]
    now = location.time + 1
    shard.wake(now)
    for number, document in enumerate([create("later", "gpu-1"), {**verb("release", "later"), "owner": "ops"}]):
        (command,) = records.to_commands(document, records.Channel.REQUESTS, now)
        shard.admit(Admitted(Origin("requests", 9, number, 0), command), now)
    shard.wake(now + 3_600_000)
    output = shard.take_output()
    assert [event.data.format for event in output.events if isinstance(event.data, FormatRaised)] == [CURRENT]
    assert {formats.format_of(each.value) for each in output.records if each.topic == "state" and each.value} == {
        CURRENT
    }
    replay = Replay(strict=True)
    for record in [*lines(folder / "events.jsonl"), *map(encode_event, output.events)]:
        replay.feed(record, "here")
    assert dict(replay.locations["lab"].records()) == dict(location.records())
    assert location.resources[name_of("later")].history[-1].state == "SUSPENDED"
