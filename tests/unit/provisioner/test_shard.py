"""The provisioner's shell, as far as it needs no broker."""

import json

import pytest

from sliceq import SliceqError
from sliceq.log.kafka.cluster import Topic, partition_of
from sliceq.log.storage.changelog import Changelog
from sliceq.log.storage.formats import Admitted, Origin, Tick
from sliceq.model.settings import Settings
from sliceq.parsing import records
from sliceq_provisioner.shard import Shard
from tests.support.builders import create, location, name_of, verb


class Bench:
    def __init__(self):
        self.shard, self.log, self.offset = Shard(0, Settings()), [], 0
        self.send({"applyFleet": {"locations": {"lab": location(), "other": location()}}})

    def admit(self, commands, topic, seconds, path=0, offset=None):
        self.offset += 1
        for part, command in enumerate(commands):
            self.shard.admit(Admitted(Origin(topic, path, offset or self.offset, part), command), seconds * 1000)
        written = [*self.shard.take_output().records, self.shard.position_record(self.offset)]
        self.log += [record for record in written if record.topic is Topic.STATE]
        return [json.loads(record.value) for record in written if record.topic is Topic.EVENTS]

    def send(self, document, seconds=0, **origin):
        channel = records.channel_of(document)
        return self.admit(records.to_commands(document, channel, seconds * 1000), channel, seconds, **origin)

    def tick(self, seconds, paths=(0, 1)):
        for second in seconds:
            for path in paths:
                self.admit([Tick("lab", 2, 1000)], "requests", second, path)

    def changelog(self):
        changelog = Changelog()
        for offset, record in enumerate(self.log):
            changelog.feed(offset, record.key, record.value)
        return changelog

    def restart(self):
        self.shard = Shard(0, Settings())
        self.shard.restore(*self.changelog().take())

    def state(self, id_):
        return self.shard.locations["lab"].resources[name_of(id_)].state


def test_a_locations_partition_never_changes():
    assert [partition_of(name, 4) for name in ("lab-a", "lab-b", "lab", "us-central2-b")] == [0, 2, 0, 1]


def test_locations_that_share_a_partition_each_have_their_own_seq():
    bench = Bench()
    bench.restart()
    assert [bench.send(create("a", at=at))[0]["id"] for at in ("lab", "other")] == ["lab/2", "other/2"]


def test_a_command_that_is_admitted_again_is_dropped_even_after_a_restart():
    bench = Bench()
    bench.send(create("a"), offset=10)
    bench.send(verb("delete", "a", force=True), offset=11)
    bench.restart()
    assert bench.send(create("a"), offset=10) == []
    assert bench.send(create("a"), offset=10, path=1) != []


def test_an_unknown_location_is_refused_outside_any_log():
    (event,) = Bench().send(create("a", at="nowhere", request_id="r"))
    assert (event["source"], event["data"]["requestId"], event["data"]["error"]["code"]) == ("/provisioner", "r", 5)
    assert "seq" not in event["data"]


def test_silence_counts_while_ticks_flow():
    bench = Bench()
    bench.send(create("a", heartbeat_timeout=5))
    bench.tick(range(5))
    assert bench.state("a") == "ACTIVE"
    bench.tick([5])
    assert bench.state("a") == "SUSPENDED"


@pytest.mark.parametrize("outage", ["no ticks", "one path stalls", "restart"])
def test_an_outage_of_ours_starts_every_timeout_afresh(outage):
    bench = Bench()
    bench.send(create("a", heartbeat_timeout=5))
    bench.tick(range(4))
    if outage == "one path stalls":
        bench.tick(range(4, 100), paths=[0])
    resumed = 4 if outage == "restart" else 100
    if outage == "restart":
        bench.restart()
    bench.tick(range(resumed, resumed + 5))
    assert bench.state("a") == "ACTIVE"
    bench.tick([resumed + 5])
    assert bench.state("a") == "SUSPENDED"


def test_windows_and_missed_opportunities_survive_a_restart():
    bench = Bench()
    bench.send(create("a", placement="DELAYED_OR(timed,2,OPPORTUNITIES,x=y:timed,5000,MILLISECONDS,x=z)"))
    for seconds in (10, 20, 24, 25):
        assert bench.state("a") == "WAITING_FOR_RESOURCES"
        bench.restart()
        bench.shard.wake(seconds * 1000)
        bench.admit([], "requests", seconds)
    assert bench.state("a") == "ACTIVE"


def test_half_a_transaction_is_never_given_out():
    bench = Bench()
    bench.send(create("a"))
    bench.log.pop()
    changes, _ = bench.changelog().take()
    assert {key.kind for key in changes} == {"fleet"}


def test_a_missed_tombstone_stops_the_reader():
    bench = Bench()
    bench.send(create("a"))
    bench.send(verb("delete", "a", force=True))
    bench.log = [record for record in bench.log if record.value is not None]
    with pytest.raises(SliceqError, match="4 live keys where its writer counted 2"):
        bench.changelog().take()


def test_a_reader_that_decodes_as_it_goes_gives_the_same_and_forgives_damage_that_was_replaced(monkeypatch):
    bench = Bench()
    for document in (create("a"), create("gone"), verb("delete", "gone", force=True), create("b")):
        bench.send(document)
    expected = bench.changelog().take()
    of_a = next(record for record in bench.log if record.key.endswith(b"/a"))
    bench.log = [of_a._replace(value=b"{"), of_a._replace(key=b"junk"), bench.log[-1], *bench.log]
    monkeypatch.setattr("sliceq.log.storage.changelog._MOST_UNDECODED", 0)
    with pytest.raises(SliceqError, match="damaged at the key 'junk'"):
        bench.changelog().take()

    bench.log[3:3] = [of_a._replace(key=b"junk", value=None)]
    assert bench.changelog().take() == expected


def test_the_tasks_of_an_array_share_their_request_once_they_are_read():
    bench = Bench()
    bench.send(create("t", array="0-1"))
    written = dict(bench.shard.locations["lab"].resources)
    bench.restart()
    first, second = (read := bench.shard.locations["lab"].resources).values()
    assert read == written
    assert first.queued_resource is second.queued_resource
