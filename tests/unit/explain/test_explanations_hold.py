"""What an explanation says is put to the test, on random histories."""

from collections import Counter

from hypothesis import example, given, settings
from hypothesis import strategies as st
from hypothesis.stateful import precondition, rule
from msgspec.structs import replace

from sliceq.core.decide import decide
from sliceq.core.policy.lineup import Lineup
from sliceq.core.policy.scheduler import Scheduler
from sliceq.explain.activities import explain
from sliceq.explain.promise import latest_start
from sliceq.explain.reasons import standings
from sliceq.explain.suggestions import suggestions
from sliceq.model.commands import ApplyFleet, Report, Wake
from sliceq.model.fleet import Project, Rack
from sliceq.model.lifecycle import QUEUED
from sliceq.model.records import Key, Kind
from sliceq.model.times import to_rfc3339
from tests.support.builders import LOCATION, location, node_specs, pool
from tests.support.examples import scaled
from tests.support.grant_rules import PLACEMENTS
from tests.support.lab import Lab
from tests.support.machine import SETTINGS, CoreMachine, stored

SPARE_HOSTS = tuple(f"new{n}" for n in range(200))


def waiting(state):
    return [resource for resource in state.resources.values() if resource.state in QUEUED]


def with_spare_hosts(fleet, spec):
    own = fleet.pools[spec.pool]
    pools = {**fleet.pools, spec.pool: replace(own, racks={**own.racks, "new": Rack(SPARE_HOSTS, "new")})}
    reserved = {name: replace(r, hosts=SPARE_HOSTS, start=None) for name, r in fleet.reservations.items()}
    return replace(fleet, pools=pools, reservations=reserved if spec.tier == "reserved" else fleet.reservations)


def remove_the_cause(state, resource, reason, now):
    """Gives the time afterwards."""

    def rewrite(changes):
        state.catch_up(state.seq, state.time, {Key(LOCATION, Kind.RESOURCE, n): r for n, r in changes.items()})

    stimuli = [Wake()]
    if reason in ("NOT_YET_VALID", "BACKOFF"):
        now = resource.not_before
    elif reason == "QUOTA":
        projects = {name: Project(project.weight) for name, project in state.fleet.projects.items()}
        stimuli = [ApplyFleet(location=LOCATION, fleet=replace(state.fleet, projects=projects))]
    elif reason in ("CAPACITY", "FRAGMENTED"):
        stimuli = [ApplyFleet(location=LOCATION, fleet=with_spare_hosts(state.fleet, resource.spec))]
    elif reason == "CONSTRAINT":
        plain = replace(resource.spec, constraint=None)
        no_offers = replace(resource.waiting, next_offer=None, shared_misses=None)
        rewrite({resource.name: replace(resource, spec=plain, windows=(), waiting=no_offers)})
    elif reason == "BEHIND":
        rewrite({other.name: None for other in waiting(state) if other.name != resource.name})
    elif reason == "PREEMPTING":
        now = max(now, resource.claim.start)
        decide(state, [], now, SETTINGS)
        victims = [state.resources.get(name) for name in resource.claim.victims]
        stimuli = [Report(each.name, each.order.seq) for each in victims if each and each.order]
    decide(state, stimuli, now, SETTINGS)
    return now


def check_explanations(state, mirror, now):
    """Gives the reasons that it met."""
    reasons = standings(mirror, now)
    assert reasons.keys() == {resource.name for resource in waiting(state)}, "each has a reason"
    for each in mirror.pools.values():
        assert Lineup(mirror, each, now).first() == next(iter(Lineup(mirror, each, now).positions()), None)
    for resource in waiting(state):
        view = explain(mirror, resource.name, now)
        assert view == explain(stored(state), resource.name, now), "trials leave nothing behind"
        assert (view.reason, view.position) == (reasons[resource.name].reason, reasons[resource.name].position)
        assert view.cause != "NEXT_PASS" or resource.spec.tags, "a pass would have started it"
        hosts = [host for group in view.groups for host in group.node_ids]
        assert sorted(hosts) == sorted(state.fleet.pools[resource.spec.pool].hosts), "each host is in one group"
        check_reason(stored(state), resource, view, now)
        for suggestion in suggestions(mirror, resource, now):
            check_suggestion(stored(state), resource, suggestion, now)
    assert dict(mirror.records()) == dict(state.records())
    return {standing.reason for standing in reasons.values()}


def check_reason(state, resource, view, now):
    if view.reason in ("CAPACITY", "FRAGMENTED"):
        usable = {h for g in view.groups if g.diagnostic not in ("DOWN", "DRAINING", "RESERVED") for h in g.node_ids}
        shares = [m for r in state.resources.values() for m in (r.claim.placement if r.claim else r.placement)]
        taken = {(m.host, chip) for m in shares for chip in m.chips if m.host in usable}
        assert (4 * len(usable) - len(taken) < resource.spec.chips) == (view.reason == "CAPACITY")
    later = remove_the_cause(state, resource, view.reason, now)
    after = state.resources.get(resource.name)
    if after and after.state in QUEUED:
        assert standings(state, later)[after.name].reason != view.reason
        assert after.claim or view.reason != "BEHIND"


def check_suggestion(state, resource, suggestion, now):
    name = resource.name
    decide(state, [suggestion.update], now, SETTINGS)
    assert state.resources[name].claim if suggestion.preempts else state.resources[name].placement


class ExplainingMachine(CoreMachine):
    """The mirror follows by changed records, as status does, and has every earlier trial behind it."""

    mirror = None

    def decide(self, stimulus):
        before = dict(self.changelog)
        events = super().decide(stimulus)
        self.mirror = self.mirror or stored(self.state)
        changes = {key: record for key, record in self.changelog.items() if record is not before.get(key)}
        self.mirror.catch_up(self.state.seq, self.state.time, changes)
        return events

    @precondition(lambda self: waiting(self.state))
    @rule()
    def explain_all_that_wait(self):
        check_explanations(self.state, self.mirror, max(self.now, self.state.time))

    def teardown(self):
        pass


TestExplanations = ExplainingMachine.TestCase
TestExplanations.settings = settings(max_examples=scaled(40), stateful_step_count=50)

jobs = st.fixed_dictionaries(
    {
        "after": st.sampled_from([0, 0, 1, 7, 20]),
        "sizes": st.lists(st.sampled_from([1, 2, 3, 4, 4, 8]), min_size=1, max_size=2),
        "project": st.sampled_from(["vision", "speech"]),
        "tier": st.sampled_from(["on-demand", "on-demand", "on-demand", "spot"]),
        "max_run": st.sampled_from([3, 10, 25, 60, 60, None]),
        "stop_timeout": st.sampled_from([None, None, 4, 9]),
        "lasting": st.sampled_from([5, 100, 100]),
        "priority": st.integers(0, 1),
        "placement": st.sampled_from([None] * 12 + PLACEMENTS),
    }
)


labs = st.builds(
    dict,
    driver=st.sampled_from([{"kind": "lease"}, {"kind": "simulated", "startSeconds": 2, "stopSeconds": 1}]),
    noticeSeconds=st.sampled_from([0, 6]),
    backfill=st.sampled_from([True, True, False]),
    reserved=st.booleans(),
)


def busy_lab(jobs, reserved, **settings_):
    """Gives the lab after each arrival."""
    racks = {"a": {"hosts": "a[1-3]"}, "b": {"hosts": "b[1-2]", "attributes": {"fast": "yes"}, "block": "far"}}
    dates = {"from": to_rfc3339(90_000), "until": to_rfc3339(150_000)}
    lab = Lab(
        location(
            {"gpu": pool(chips=4, racks=racks, **settings_)},
            projects={"vision": {}, "speech": {"quota": {"gpu": 12}}},
            reservations={"r": {"project": "vision", "hosts": "a1", **dates}} if reserved else {},
        )
    )
    for number, job in enumerate(map(dict, jobs)):
        lab.at(lab.simulator.now / 1000 + job.pop("after"))
        body = node_specs(*(f"gpu-{size}" for size in job.pop("sizes")))
        lab.ask(f"j{number}", body=body, tags=["t"], requeue=True, **job)
        yield lab


def test_explanations_hold_on_a_busy_pool():
    met = set()

    @settings(max_examples=scaled(60))
    @given(st.lists(jobs, min_size=8, max_size=12), labs)
    @example([*[{"after": 0, "sizes": [3]}] * 5, {"after": 0, "sizes": [2]}], {"reserved": False})
    def check(jobs, options):
        *_, lab = busy_lab(jobs, **options)
        met.update(check_explanations(lab.location, stored(lab.location), lab.simulator.now))

    check()
    assert met >= {"QUOTA", "CAPACITY", "FRAGMENTED", "CONSTRAINT", "BEHIND"}


def test_no_request_starts_after_its_latest():
    kinds = Counter()

    @settings(max_examples=scaled(60))
    @given(st.lists(jobs, min_size=10, max_size=25), labs)
    def check(jobs, options):
        promises = []
        for lab in busy_lab(jobs, **options):
            scheduler = Scheduler(lab.location, lab.location.pools["gpu"], lab.simulator.now)
            promises += [(each, time) for each in waiting(lab.location) if (time := latest_start(scheduler, each))]
        lab.at(max((latest for _, latest in promises), default=0) / 1000)
        for resource, latest in promises:
            kinds["claim" if resource.claim else "hold"] += 1
            history = lab.location.resources[resource.name].history[len(resource.history) :]
            assert next(step.time for step in history if step.state == "PROVISIONING") <= latest

    check()
    assert min(kinds["claim"], kinds["hold"]) >= 10


@settings(max_examples=scaled(30))
@given(
    st.lists(
        st.tuples(
            st.sampled_from("abc"),
            st.sampled_from([1, 2, 8, 16]),
            st.sampled_from(["on-demand", "spot"]),
            st.integers(0, 2),
        ),
        min_size=20,
        max_size=60,
    )
)
def test_a_request_s_position_is_the_one_at_which_it_really_starts(asks):
    hosts = 2 * len(asks)
    lab = Lab(location({"gpu": pool(hosts)}, projects={"*": {}, "b": {"weight": 2}, "c": {"weight": 3}}))
    lab.ask("holder", f"gpu-{8 * hosts}", project="other")
    for number, (project, chips, tier, priority) in enumerate(asks):
        lab.at(number // 3)
        lab.ask(f"r{number}", f"gpu-{chips}", project=project, tier=tier, priority=priority)
    lineup = Lineup(lab.location, lab.location.pools["gpu"], lab.simulator.now)
    names, positions = list(lineup.positions()), {each.name: lineup.position(each) for each in waiting(lab.location)}
    started = [event["subject"] for event in lab.do("release", "holder") if event["data"].get("to") == "PROVISIONING"]
    assert (names, [positions[name] for name in started]) == (started, [*range(1, len(asks) + 1)])
