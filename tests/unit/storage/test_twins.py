"""Format 2 gave a host in two pools a twin, `NAME+cpu`. The data here is the release's own; see record_twins.py."""

from pathlib import Path

import pytest

from sliceq.log.history.audit import Audit
from sliceq.log.history.replay import Replay
from sliceq.log.storage import formats
from sliceq.log.storage.changelog import Changelog
from sliceq.log.storage.formats import POSITION_KEY, Admitted, Origin
from sliceq.model.agents import WorkReport
from sliceq.model.commands import AgentReports, SetHost
from sliceq.model.fleet import HostState
from sliceq.model.settings import Settings
from sliceq_provisioner.shard import Shard
from tests.support.agent_lab import exited

FOLDER = Path(__file__).parents[2] / "fixtures" / "format-2" / "twins"
ADMITTED, EVENTS, STATE = (
    (FOLDER / name).read_bytes().splitlines() for name in ("admitted.jsonl", "events.jsonl", "state.tsv")
)
STORED = [(key, value or None) for key, _, value in (line.partition(b"\t") for line in STATE)]


def transactions(stored):
    """All records and the position after each, as a reader that keeps up has them."""
    changelog, records = Changelog(), {}
    for offset, (key, value) in enumerate(stored):
        changelog.feed(offset, key, value)
        if key == POSITION_KEY:
            changes, position = changelog.take()
            records = {key: record for key, record in (records | changes).items() if record}
            yield records, position


def read_at_once(stored):
    changelog = Changelog()
    for offset, (key, value) in enumerate(stored):
        changelog.feed(offset, key, value)
    return changelog.take()


def replayed(events, observe=lambda *_: None):
    replay = Replay(observe, strict=True)
    for record in events:
        replay.feed(record, "here")
    (location,) = replay.locations.values()
    return location


@pytest.fixture
def shard():
    restored = Shard(0, Settings())
    restored.restore(*read_at_once(STORED))
    return restored


def only_location(shard):
    (location,) = shard.locations.values()
    return location


def by_id(location):
    return {name.rpartition("/")[2]: resource for name, resource in location.resources.items()}


def drained(location):
    return {
        host: ([each.chip for each in record.chips], [each.chip for each in record.cores])
        for host, record in location.drained.items()
    }


def test_what_was_out_of_service_stays_so_under_the_hosts_name(shard):
    location = only_location(shard)
    assert {host: (status.state, status.reason) for host, status in location.hosts.items()} == {
        "drained": ("DRAINING", "slow"),
        "down": ("DRAINING", "why not left+cpu"),
    }
    assert drained(location) == {"cores": ([1], [0, 2, 3])}


def test_placements_claims_holds_and_progress_have_the_hosts_name(shard):
    location = only_location(shard)
    running, claims, holds = (by_id(location)[name] for name in ("running", "claims", "holds"))
    assert (running.placement[0].host, running.progress.running, running.ran_on[0].hosts) == ("busy", *[("busy",)] * 2)
    assert (claims.claim.placement[0].host, holds.hold) == ("busy", {"busy": 4})
    assert [key.id for key, record in location.records() if b"+cpu" in formats.encode(record)] == ["down"]


def test_the_log_folds_to_the_state_after_every_transaction():
    folded = {}
    replayed(EVENTS, lambda _, location: folded.update({location.seq: dict(location.records())}))
    for records, position in transactions(STORED):
        ((seq, _),) = position.clocks.values()
        assert records == folded[seq]


def test_an_audit_names_the_host():
    tenures = []
    replayed(EVENTS, (audit := Audit(tenures.append)).observe)
    audit.finish()
    assert {(each.host, each.pool) for each in tenures} == {("busy", "cpu")}


@pytest.mark.parametrize("resumes", [[], ["drained", "cores"]])
def test_the_first_transaction_removes_the_twins_keys_and_the_log_goes_on(shard, resumes):
    location = only_location(shard)
    now, running = location.time + 1, by_id(location)["running"]
    ended = WorkReport(running.name, running.progress.order, "busy", gone=True, outcome=exited(0, "busy"))
    commands = [SetHost(location=location.name, host=host, state=HostState.UP) for host in resumes]
    shard.wake(now)
    for number, command in enumerate([*commands, AgentReports(location=location.name, interval=1, work=(ended,))]):
        shard.admit(Admitted(Origin("admin", 9, number, 0), command), now)
    written = [*shard.take_output().records, shard.position_record(0)]
    assert by_id(location)["running"].has_succeeded
    assert set(location.hosts) == {"drained", "down"} - set(resumes)

    stored = STORED + [(each.key, each.value) for each in written if each.topic == "state"]
    assert not [key for key, value in dict(stored).items() if value and b"+cpu" in key]
    *_, (followed, _) = transactions(stored)
    read = {key: record for key, record in read_at_once(stored)[0].items() if record}
    folded = replayed(EVENTS + [each.value for each in written if each.topic == "events"])
    assert followed == read == dict(folded.records()) == dict(location.records())
    assert shard.take_output().records == []


def test_commands_that_still_wait_act_on_the_host():
    shard = Shard(0, Settings())
    for record in ADMITTED:
        shard.admit(formats.decode_admitted(record), 1_800_000_000_000)
    location = only_location(shard)
    assert drained(location) == {"cores": ([1], [0, 2, 3])}
    assert [location.host_state(host) for host in ("busy", "drained", "down")] == ["UP", "DRAINING", "DRAINING"]


def test_a_report_of_work_that_still_waits_counts():
    offset = next(number for number, record in enumerate(ADMITTED) if b'"work":' in record)
    shard = Shard(0, Settings())
    shard.restore(*next(each for each in transactions(STORED) if each[1].offset == offset))
    location = only_location(shard)
    assert by_id(location)["running"].state == "PROVISIONING"
    shard.admit(formats.decode_admitted(ADMITTED[offset]), location.time)
    assert by_id(location)["running"].state == "ACTIVE"
