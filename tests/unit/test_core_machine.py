"""Random commands, reports, faults and restores, with the invariants checked after every step."""

import json

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from sliceq.core.decide import decide
from sliceq.core.fold import fold
from sliceq.core.location import Location
from sliceq.core.settings import Settings
from sliceq.kafka import formats
from sliceq.model.cloudevents import decode_event, encode_event
from sliceq.model.commands import Listened, Report, Wake
from sliceq.model.lifecycle import HOLDING
from sliceq.parsing import records
from tests.support import builders
from tests.support.auditor import Auditor
from tests.support.builders import LOCATION, location, node_specs, pool
from tests.support.lab import COMMAND_DRIVER

SETTINGS = Settings(request_id_retention=50_000, records_per_location=12)
HOSTS = ["a1", "a2", "a3", "b1", "b2", "c1"]

ids = st.sampled_from("pqrstuvwxyz")
seconds = st.none() | st.sampled_from([1, 5, 30])
request_ids = st.none() | st.sampled_from(["i", "j", "k"])
fleets = st.builds(
    lambda third, driver, backfill: location(
        {
            "gpu": pool(
                chips=4,
                racks={
                    "a": {"hosts": HOSTS[: 2 + third]},
                    "b": {"hosts": "b[1-2]"},
                    "c": {"hosts": "c1", "block": "c"},
                },
                driver=driver,
                backfill=backfill,
            )
        },
        recordRetentionSeconds=20,
    ),
    st.booleans(),
    st.sampled_from([COMMAND_DRIVER, {"kind": "lease"}]),
    st.booleans(),
)


def stored(state):
    """The location as a provisioner would restore it from the state topic."""
    decoded = [(key, formats.decode_record(key.kind, formats.encode(record))) for key, record in state.records()]
    return Location.restore(LOCATION, state.seq, state.time, reversed(decoded))


class CoreMachine(RuleBasedStateMachine):
    """A twin is restored from stored records now and then, and must go on deciding the same."""

    def __init__(self):
        super().__init__()
        self.now = 0
        self.state, self.twin, self.folded = Location(LOCATION), Location(LOCATION), Location(LOCATION)
        self.changelog = {}
        self.auditor = Auditor()
        self.send(
            {"applyFleet": {"locations": {LOCATION: location({"gpu": pool(chips=4, racks={"a": {"hosts": HOSTS}})})}}}
        )

    def decide(self, stimulus):
        events = decide(self.state, [stimulus], self.now, SETTINGS)
        assert decide(self.twin, [stimulus], self.now, SETTINGS) == events
        for event in events:
            record = encode_event(event)
            self.auditor.check(json.loads(record))
            fold(self.folded, decode_event(record))
        self.changelog.update(self.state.take_changes())
        return events

    def send(self, document):
        (command,) = records.to_commands(document, records.channel_of(document), self.now)
        answers = [event for event in self.decide(command) if event.data.request_id]
        assert len(answers) == (command.retry is not None), "every command gets exactly one answer"

    @rule(fleet=fleets)
    def apply_fleet(self, fleet):
        self.send({"applyFleet": {"locations": {LOCATION: fleet}}})

    @rule(
        id_=ids,
        sizes=st.lists(st.sampled_from([1, 2, 3, 4, 4, 8, 12, 20]), min_size=1, max_size=3),
        options=st.fixed_dictionaries(
            {"priority": st.integers(0, 2), "requeue": st.booleans(), "request_id": request_ids},
            optional=dict.fromkeys(["max_run", "heartbeat_timeout"], seconds),
        ),
        policy=st.dictionaries(st.sampled_from(["valid_after", "valid_until"]), seconds, max_size=1),
    )
    def create(self, id_, sizes, options, policy):
        self.send(builders.create(id_, body=node_specs(*(f"gpu-{size}" for size in sizes)), **options, **policy))

    @rule(id_=ids, verb=st.sampled_from(["release", "renew", "reset", "delete", "force"]), request_id=request_ids)
    def act(self, id_, verb, request_id):
        more = {"force": True} if verb == "force" else {}
        self.send(builders.verb("delete" if more else verb, id_, request_id=request_id, **more))

    @rule(host=st.sampled_from(HOSTS), state=st.sampled_from(["UP", "UP", "DRAINING", "DOWN"]))
    def set_host(self, host, state):
        self.send({"setHost": {"location": LOCATION, "host": host, "state": state}})

    @precondition(lambda self: any(resource.order for resource in self.state.resources.values()))
    @rule(data=st.data(), fails=st.booleans(), late=st.sampled_from([0, 0, 0, 1]))
    def report(self, data, fails, late):
        resource = data.draw(st.sampled_from([r for r in self.state.resources.values() if r.order]))
        hosts = resource.order.hosts or (resource.placement[0].host,)
        self.decide(Report(resource.name, resource.order.seq - late, hosts if fails else ()))

    @rule(seconds=st.sampled_from([-1, 1, 4, 15]))
    def time_passes(self, seconds):
        self.now = max(0, self.now + seconds * 1000)
        self.decide(Listened(self.now))

    @rule()
    def restore_the_twin(self):
        heartbeats, self.twin = self.twin.heartbeats, stored(self.state)
        self.twin.heartbeats = heartbeats
        assert self.decide(Wake()) == [], "a settled location stays settled"

    @invariant()
    def folding_the_events_gives_the_same_state(self):
        assert dict(self.folded.records()) == dict(self.state.records())

    @invariant()
    def the_changed_records_add_up_to_the_state(self):
        assert {key: record for key, record in self.changelog.items() if record} == dict(self.state.records())
        assert self.state.record_count() == len(dict(self.state.records()))

    @invariant()
    def each_request_holds_all_or_nothing_and_no_chip_has_two_holders(self):
        held = []
        for resource in self.state.resources.values():
            chips = [(f"/locations/{LOCATION}", m.host, chip) for m in resource.placement for chip in m.chips]
            assert len(chips) == (resource.spec.chips if resource.state in HOLDING else 0)
            held += [(chip, resource.name) for chip in chips]
        assert sorted(held) == sorted(self.auditor.holders.items())

    @invariant()
    def no_timer_is_overdue(self):
        assert self.state.next_wake() is None or self.state.next_wake() > self.state.time


TestCore = CoreMachine.TestCase
TestCore.settings = settings(max_examples=80, stateful_step_count=60)
