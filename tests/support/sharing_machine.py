"""The core's state machine with every setting for sharing: trees, limits, borrowing, turns, maintenance, updates."""

from collections import Counter

from hypothesis import strategies as st
from hypothesis.stateful import initialize, invariant, precondition, rule

from sliceq.core.policy.lineup import Lineup
from sliceq.explain.activities import explain
from sliceq.explain.reasons import standings
from sliceq.model.lifecycle import QUEUED, RUNNING
from sliceq.model.times import from_rfc3339, to_rfc3339
from tests.support import builders
from tests.support.grant_rules import check_grant
from tests.support.machine import CoreMachine, fleets, ids, project_of, seconds, stored

MIN_RUN, TURN = 3, 5


def some_of(**options):
    return st.fixed_dictionaries({}, optional=options)


def chips(*counts):
    return st.sampled_from([{"gpu": count} for count in counts])


@st.composite
def sharing_fleets(draw):
    fleet = draw(fleets())
    fleet["pools"]["gpu"] |= draw(
        some_of(
            turnSeconds=st.just(TURN),
            minRunSeconds=st.just(MIN_RUN),
            defaultRunSeconds=st.just(40),
            lendSeconds=seconds,
        )
    )
    for project in fleet["projects"].values():
        per_owner = some_of(chips=chips(4, 12), running=st.integers(1, 3), queued=st.just(4))
        project |= draw(
            some_of(
                group=st.sampled_from(["top", "inner"]),
                spotQuota=chips(4, 12),
                shareBetweenOwners=st.just(True),
                perOwner=per_owner,
            )
        )
    window = {"hosts": "a2,b1,t2", "from": to_rfc3339(30_000), "until": to_rfc3339(50_000)}
    groups = {"top": draw(some_of(quota=chips(8, 16))), "inner": {"group": "top"}}
    return (
        fleet
        | {"groups": groups}
        | draw(some_of(maintenance=st.just({"w": window}), usageHalfLifeSeconds=st.sampled_from([0, 5])))
    )


_OPTIONS = some_of(
    max_run=seconds,
    priority=st.integers(0, 1),
    resumable=st.just(True),
    placement=st.sampled_from(["notin,node,all/t", "timed,8000,MILLISECONDS,in,rack,t"]),
    alternatives=st.lists(
        st.tuples(st.sampled_from(["tpu-4", "gpu-2", "tpu-16"]), st.sampled_from([0, 4])), max_size=2
    ),
)
_TIERS = st.sampled_from([{}, {}, {"tier": "spot"}, {"borrow": True}, {"borrow": True, "requeue": True}])
_ASKS = st.tuples(ids, st.sampled_from([1, 2, 4, 4, 8, 12]), st.sampled_from(["ada", "bo"]), _TIERS, _OPTIONS)


class SharingMachine(CoreMachine):
    @initialize(fleet=sharing_fleets(), asks=st.lists(_ASKS, max_size=10))
    def begin_with_some_work(self, fleet, asks):
        self.apply_fleet(fleet)
        for ask in asks:
            self.ask(ask)

    @rule(fleet=sharing_fleets())
    def apply_fleet(self, fleet):
        super().apply_fleet(fleet)

    @rule(ask=_ASKS)
    def ask(self, ask):
        id_, size, owner, tier, options = ask
        self.send({**builders.create(id_, f"gpu-{size}", project=project_of(id_), **tier, **options), "owner": owner})

    @precondition(lambda self: self.state.resources)
    @rule(
        data=st.data(),
        change=st.sampled_from(
            [{"priority": 2}, {"paused": True}, {"paused": False}, {"maxRunDuration": "9s"}, {"extendBy": "20s"}, None]
        ),
    )
    def update_or_checkpoint(self, data, change):
        name = data.draw(st.sampled_from(list(self.state.resources)))
        self.send({"update": {"name": name, **change}} if change else {"checkpoint": {"name": name}})

    @precondition(lambda self: self.state.resources)
    @rule(
        data=st.data(),
        change=st.sampled_from(
            [
                *({"tier": tier} for tier in ("spot", "on-demand")),
                *({key: True} for key in ("borrow", "dropPlacement", "dropValidAfter")),
                {"nodeCount": 1},
                {"acceleratorType": "gpu-1"},
            ]
        ),
    )
    def loosen(self, data, change):
        self.send({"update": {"name": data.draw(st.sampled_from(list(self.state.resources))), **change}})

    @rule()
    def explain_everything(self):
        mirror = stored(self.state)
        waiting = {name for name, each in mirror.resources.items() if each.state in QUEUED}
        places = standings(mirror, mirror.time)
        assert places.keys() == waiting
        for name in list(mirror.resources):
            view = explain(mirror, name, mirror.time)
            assert view.cause != "NEXT_PASS" or self.waits_for_use_to_change(), "nothing that could start is waiting"
            assert name not in waiting or view.position == places[name].position
        for pool in mirror.pools.values():
            lineup = Lineup(mirror, pool, mirror.time)
            assert lineup.first() == next(iter(lineup.positions()), None)

    def repair(self):
        super().repair()
        for resource in list(self.state.resources.values()):
            if resource.spec.paused and resource.state not in ("FAILED", "SUSPENDED"):
                self.send({"update": {"name": resource.name, "paused": False}})

    def check_move(self, event, resource):
        fact, pool = event.data, self.folded.fleet.pools[resource.spec.pool]
        if fact.to == "SUSPENDING" and fact.reason == "PREEMPTED":
            takes_turns = resource.spec.resumable and pool.turn_seconds
            assert resource.tier == "spot" or (takes_turns and fact.cause), "only what opted in is preempted"
            if fact.cause != "MAINTENANCE":
                least = max(pool.min_run_seconds, TURN if fact.cause == "TURN" else 0)
                assert not least or (fact.source == "ACTIVE" and fact.elapsed_millis >= least * 1000)
        if fact.to == "PROVISIONING":
            assert not resource.spec.paused
            self.check_limits(resource)
            check_grant(self.folded, resource, event.time)

    def check_limits(self, resource):
        fleet, pool = self.folded.fleet, resource.spec.pool
        terms, holders = (
            fleet.projects[resource.project],
            [each for each in self.folded.resources.values() if each.placement],
        )

        def held(wanted):
            return sum(each.spec.chips for each in holders if each.spec.pool == pool and wanted(each))

        def is_own(each):
            return (each.project, each.owner) == (resource.project, resource.owner)

        if resource.tier == "spot":
            assert held(lambda each: each.project == resource.project and each.tier == "spot") <= terms.spot_quota.get(
                pool, 99
            )
        if resource.tier == "on-demand" and terms.group:
            in_top = held(lambda each: each.tier == "on-demand" and fleet.projects[each.project].group)
            assert in_top <= fleet.groups["top"].quota.get(pool, 99)
        if own := terms.per_owner:
            assert held(is_own) <= own.chips.get(pool, 99)
            assert sum(map(is_own, holders)) <= (own.running or 99)

    @invariant()
    def nothing_runs_in_a_maintenance_window(self):
        for window in self.state.fleet.maintenance.values():
            if from_rfc3339(window.start) <= self.state.time < from_rfc3339(window.until):
                running = [each for each in self.state.resources.values() if each.state in RUNNING]
                assert not {part.host for each in running for part in each.placement} & set(window.hosts)

    @invariant()
    def a_projects_recorded_use_is_what_it_holds(self):
        held = Counter()
        for each in self.state.resources.values():
            if each.placement and self.state.half_life:
                held[f"{each.spec.pool}/{each.tier}/project//{each.project}"] += each.spec.chips
        assert {id_: each.held for id_, each in self.state.usage.items() if "/project/" in id_ and each.held} == held
