"""What a newer sliceq has stored: writers stop on it, and status passes over all but a higher format."""

import json
from pathlib import Path

import pytest

from sliceq import SliceqError
from sliceq.log.history.replay import Replay
from sliceq.log.repair.differences import differences, raw_records, stored_position
from sliceq.log.storage import formats, migrations
from sliceq.log.storage.changelog import Changelog
from sliceq.log.storage.unknown import TooNew
from sliceq.model.formats import CURRENT
from sliceq.model.records import Key, Kind
from tests.support.builders import name_of

FIXTURE = Path(__file__).parents[2] / "fixtures" / "format-2"
LOST = f"lab/resource/{name_of('lost')}".encode()
SECOND_STEP = b'{"state":"ACCEPTED",'


def lines(name):
    return (FIXTURE / name).read_bytes().splitlines()


def state():
    return {key: value for key, _, value in (line.partition(b"\t") for line in lines("state.tsv")) if value}


def rewritten():
    return raw_records(take(state(), strict=True))


def edited(record, old, new):
    assert old in record
    return record.replace(old, new, 1)


def state_with(key, old, new):
    records = state()
    return records | {key: edited(records[key], old, new)}


def with_a_new_kind():
    records = {b"lab/budget/vision": b'{"v":2,"data":{}}'} | state()
    position = json.loads(records[b"position"])
    position["data"]["keys"] += 1
    return records | {b"position": json.dumps(position).encode()}


def take(records, strict):
    changelog = Changelog(strict=strict)
    for offset, (key, value) in enumerate(records.items()):
        changelog.feed(offset, key, value)
    return changelog.take()[0]


HIGHER_FORMATS = {
    "format version 98": state_with(LOST, b'"v":2', b'"v":98'),
    "format version 99": state_with(b"position", b'"format":2', b'"format":99'),
}
NOVELTIES = {
    "field 'colour'": state_with(LOST, b'"data":{', b'"data":{"colour":1,'),
    "field 'history[1].by'": state_with(LOST, SECOND_STEP, SECOND_STEP + b'"by":"x",'),
    "field 'pools.new.racks.r1.row'": state_with(b"lab/fleet/", b'"r1":{', b'"r1":{"row":4,'),
    "field 'epoch'": state_with(b"position", b'"data":{', b'"data":{"epoch":1,'),
    "field 'sum'": state_with(LOST, b'"v":2', b'"v":2,"sum":1'),
    "value 'MELTED' at history": state_with(LOST, b'"HOST_LOST"', b'"MELTED"'),
    "value 'flex' at spec.tier": state_with(LOST, b'"on-demand"', b'"flex"'),
    "value 'robot' at pools": state_with(b"lab/fleet/", b'"lease"', b'"robot"'),
    "kind 'budget'": with_a_new_kind(),
}


@pytest.mark.parametrize("words", HIGHER_FORMATS | NOVELTIES)
def test_the_provisioner_and_a_rebuild_stop_on_state_that_they_do_not_wholly_understand(words):
    records = (HIGHER_FORMATS | NOVELTIES)[words]
    for read in (lambda: take(records, strict=True), lambda: [*differences(records, {}), stored_position(records)]):
        with pytest.raises(TooNew, match=r"^The state record '.+upgrade sliceq") as raised:
            read()
        assert words in str(raised.value)


@pytest.mark.parametrize("words", HIGHER_FORMATS)
def test_status_stops_on_a_higher_format(words):
    with pytest.raises(TooNew, match=words):
        take(HIGHER_FORMATS[words], strict=False)


@pytest.mark.parametrize("words", NOVELTIES)
def test_status_passes_over_what_it_does_not_know(words):
    known, read = take(state(), strict=True), take(NOVELTIES[words], strict=False)
    changed = [read[key] for key in known | read if known[key] != read[key]]
    if "MELTED" in words:
        assert [step.reason for step in changed[0].history[-2:]] == [None, "HOST_LOST"]
    else:
        assert changed == ([None] if "value" in words else [])


def test_other_spacing_and_defaults_written_out_are_not_new():
    record = json.loads(state()[LOST])
    record["data"]["failedStarts"] = 0
    assert formats.decode_record(Kind.RESOURCE, json.dumps(record).encode()).cause == "ECC"


def test_what_a_user_put_in_a_node_is_not_new():
    records = state_with(LOST, b'"node":{', b'"node":{"colour":1,')
    assert b"colour" in bytes(take(records, strict=True)[Key("lab", Kind.RESOURCE, name_of("lost"))].queued_resource)


def test_damage_is_not_taken_for_a_newer_format():
    records = state_with(LOST, b'"firstSeq":', b'"firstSeq":"x","lastSeq":')
    for strict in (True, False):
        with pytest.raises(SliceqError, match="damaged at the key"):
            take(records, strict)
    assert [each.key for each in differences(records, rewritten())] == [LOST]


def test_a_record_that_is_merely_of_an_older_format_is_no_difference():
    old = state_with(LOST, b'"v":2', b'"v":1')
    assert list(differences(old, rewritten())) == []


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (b'"v":2', b'"v":99', "format version 99"),
        (b'"verb":"setHost"', b'"verb":"suspend"', "value 'suspend' at command.verb"),
        (b'"state":"DOWN"', b'"state":"ASLEEP"', "value 'ASLEEP'"),
        (b'"spec":{', b'"spec":{"after":[],', "field 'command.spec.after'"),
    ],
)
def test_the_provisioner_stops_on_a_command_that_it_does_not_wholly_understand(old, new, words):
    record = next(line for line in lines("admitted.jsonl") if old in line)
    with pytest.raises(TooNew, match=r"^The admitted record at offset 7 ") as raised:
        formats.decode_admitted(edited(record, old, new), "offset 7")
    assert words in str(raised.value)


@pytest.mark.parametrize(
    ("old", "new", "stops_every_replay"),
    [
        (b'"format":2', b'"format":99', True),
        (b"sliceq.host-changed.v1", b"sliceq.host-painted.v1", True),
        (b'"HOST_LOST"', b'"MELTED"', True),
        (b'"spec":{', b'"spec":{"after":[],', False),
    ],
)
def test_state_is_never_rebuilt_from_an_event_that_is_not_wholly_understood(old, new, stops_every_replay):
    def replay(strict):
        folded = Replay(strict=strict)
        for line in edited(b"\n".join(lines("events.jsonl")), old, new).splitlines():
            folded.feed(line, "here")

    with pytest.raises(TooNew, match=r"^The event at here "):
        replay(strict=not stops_every_replay)
    if not stops_every_replay:
        replay(strict=False)


def test_each_format_after_the_first_has_a_step():
    assert list(migrations.STEP_TO) == list(range(2, CURRENT + 1))
