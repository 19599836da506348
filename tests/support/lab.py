"""One simulated location, driven by commands as users write them, and audited after every event."""

import json

from sliceq.explain.activities import explain
from sliceq.model.cloudevents import encode_event
from sliceq.model.commands import Report
from sliceq.parsing import records
from sliceq.simulation.simulator import Simulator
from tests.support import builders
from tests.support.auditor import Auditor
from tests.support.builders import LOCATION

COMMAND_DRIVER = {"kind": "command", "program": "any"}


class _HandDriven(Simulator):
    def _start_drivers(self, *_):
        pass

    def _start_agents(self, *_):
        pass


class Lab:
    """With `by_hand`, drivers report only when the test says so."""

    def __init__(self, fleet=None, *, by_hand=False, settings=None, **pool):
        self.events = []
        self.auditor = Auditor()
        self.simulator = (_HandDriven if by_hand else Simulator)({}, self._observe, settings)
        self._projects = {}
        driver = {"driver": COMMAND_DRIVER} if by_hand else {}
        (answer, *_) = self.apply(fleet or builders.location({"gpu": builders.pool(**{**driver, **pool})}))
        assert answer["type"] == "sliceq.fleet-applied.v1"
        self.location = self.simulator.locations[LOCATION]

    def _observe(self, event):
        self.events.append(json.loads(encode_event(event)))
        self.auditor.check(self.events[-1])

    def send(self, document, lasting=None):
        """Gives the events that followed at once."""
        start = len(self.events)
        for command in records.to_commands(document, records.channel_of(document), self.simulator.now):
            self.simulator.submit(command, None if lasting is None else round(lasting * 1000))
        return self.events[start:]

    def ask(self, id_, type_="gpu-8", *, lasting=None, project="vision", owner=None, **options):
        self._projects[id_] = project
        return self.send({**builders.create(id_, type_, project=project, **options), "owner": owner}, lasting)

    def why(self, id_):
        return explain(self.location, self.name(id_), self.simulator.now)

    def do(self, verb, id_, **more):
        return self.send(builders.verb(verb, id_, project=self._projects.get(id_, "vision"), **more))

    def apply(self, fleet, **more):
        return self.send({"applyFleet": {"locations": {LOCATION: fleet}, **more}})

    def set_host(self, host, state, **more):
        return self.send({"setHost": {"location": LOCATION, "host": host, "state": state, **more}})

    def at(self, seconds):
        self.simulator.advance(round(seconds * 1000))

    def report(self, id_, *failed_hosts, order=None):
        report = Report(self.name(id_), order or self[id_].order.seq, failed_hosts, "no route to host")
        self.simulator._decide(self.location, [report])

    def name(self, id_):
        array = id_.rpartition("-")[0]
        return builders.name_of(id_, self._projects.get(id_) or self._projects.get(array, "vision"))

    def __getitem__(self, id_):
        return self.location.find(self.name(id_)) or self.location.resources[self.name(id_)]

    def __contains__(self, id_):
        return self.location.find(self.name(id_)) is not None

    def states(self, *ids):
        return [self[id_].state for id_ in ids]

    def hosts(self, id_):
        return [member.host for member in self[id_].placement]

    def path(self, id_):
        return self.auditor.paths[self.name(id_)]

    def story(self, id_):
        """(seconds, state, reason) for each state since it was accepted."""
        return [(step.time / 1000, step.state, step.reason) for step in self[id_].history[2:]]

    def started(self, id_):
        """When it was last placed, in seconds."""
        return max((step.time / 1000 for step in self[id_].history if step.state == "PROVISIONING"), default=None)


def refusal(events):
    """The code and message of the one event, which is a refusal."""
    (event,) = events
    assert event["type"] == "sliceq.refused.v1"
    return event["data"]["error"]["code"], event["data"]["error"]["message"]
