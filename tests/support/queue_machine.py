"""The core's state machine with cores, memory, parts of chips, host lists, queues and qos."""

from collections import Counter, defaultdict

from hypothesis import strategies as st
from hypothesis.stateful import initialize, invariant, precondition, rule

from sliceq.explain.activities import explain
from sliceq.model.lifecycle import QUEUED
from tests.support import builders
from tests.support.builders import location, pool
from tests.support.grant_rules import CHIPS, check_grant
from tests.support.lab import COMMAND_DRIVER
from tests.support.machine import CoreMachine, ids, project_of, seconds, stored
from tests.support.sharing_machine import some_of

CORES = {"a1": 16, "a2": 16, "a3": 16, "b1": 8, "b2": 8, "c1": 16, "t1": 8, "t2": 8, "u1": 8}
GIB = {"a1": 64, "a2": 64, "a3": 64, "b1": 128, "b2": 128, "c1": 64, "t1": 32, "t2": 32, "u1": 32}
QUEUES = ["all", "left", "right", "cheap"]

_SETTINGS = some_of(
    priority=st.sampled_from([0, 5]),
    maxRunSeconds=st.just(30),
    noticeSeconds=st.sampled_from([0, 9]),
    maxCoresPerHost=st.sampled_from([6, 12]),
    perOwner=some_of(running=st.integers(1, 2), chips=st.just({"gpu": 4}), queued=st.just(3)),
    defaultMemoryPerCore=st.sampled_from(["2G", "12G"]),
    defaultCoresPerChip=st.just(1),
)


@st.composite
def queue_fleets(draw):
    racks = {
        "a": {"hosts": "a[1-3]"},
        "b": {"hosts": "b[1-2]", "cores": 8, "memory": "128G", "attributes": {"fast": "yes"}},
        "c": {"hosts": "c1", "block": "far"},
    }
    other_racks = {"t": {"hosts": "t[1-2]", "attributes": {"fast": "yes"}}, "u": {"hosts": "u1"}}
    gpu = {
        "coresPerHost": 16,
        "memoryPerHost": "64G",
        "partsPerChip": 4,
        "shareChipsBetweenProjects": draw(st.booleans()),
        "driver": draw(st.sampled_from([COMMAND_DRIVER, {"kind": "lease"}])),
        "backfill": draw(st.sampled_from([True, True, True, False])),
        "noticeSeconds": draw(st.sampled_from([0, 6])),
    }
    queues = {
        "all": {"default": True},
        "left": {"hosts": "a[1-3],t1", **draw(_SETTINGS)},
        "right": {"hosts": draw(st.sampled_from(["a3,b[1-2],t1", "b[1-2],t2"])), **draw(_SETTINGS)},
        "cheap": {"tier": "spot", **draw(_SETTINGS)},
    }
    return location(
        {
            "gpu": pool(chips=CHIPS, racks=racks, **gpu),
            "tpu": pool(chips=CHIPS, racks=other_racks, coresPerHost=8, memoryPerHost="32G"),
        },
        recordRetentionSeconds=20,
        projects={"vision": {"weight": 2}, "speech": draw(some_of(quota=st.just({"gpu": 6})))},
        **draw(st.sampled_from([{}, *[{"queues": queues, "qos": {"high": {"priority": 1}}}] * 3])),
    )


_OPTIONS = some_of(
    cores=st.sampled_from([1, 3, 6, 8, 14, "all"]),
    memory=st.sampled_from(["1G", "20G", "40G", "100G", "all"]),
    max_run=seconds,
    nodes=st.integers(1, 3),
    requeue=st.just(True),
)
_WHERE = st.sampled_from(
    [
        *[{}] * 4,
        *({"queue": name} for name in QUEUES * 3),
        {"tier": "spot"},
        {"tier": "spot"},
        {"qos": "high"},
        {"hosts": "a1,b1"},
        {"exclude": "a[1-2]"},
        {"alternatives": ["tpu-1"]},
        {"borrow": True},
        {"tags": ["t"], "placement": "notin,node,all/t"},
    ]
)
_SIZES = st.sampled_from([0, 0, 0.25, 0.5, 0.75, 1, 1, 2, 3, 4, 8])
_ASKS = st.tuples(ids, _SIZES, st.sampled_from(["ada", "bo"]), _WHERE, _OPTIONS)


class QueueMachine(CoreMachine):
    @initialize(fleet=queue_fleets(), asks=st.lists(_ASKS, min_size=6, max_size=14))
    def begin_with_some_work(self, fleet, asks):
        self.apply_fleet(fleet)
        for id_, (_, *ask) in zip("mznypxowqvrust", asks, strict=False):
            self.create((id_, *ask))

    @rule(fleet=queue_fleets())
    def apply_fleet(self, fleet):
        super().apply_fleet(fleet)

    @rule(ask=_ASKS)
    def create(self, ask):
        id_, size, owner, where, options = ask
        self.send({**builders.create(id_, f"gpu-{size}", project=project_of(id_), **where, **options), "owner": owner})

    @rule(
        id_=ids, sizes=st.lists(st.tuples(_SIZES, st.sampled_from([2, 7])), min_size=2, max_size=3), both=st.booleans()
    )
    def create_uneven(self, id_, sizes, both):
        nodes = [{"node": {"acceleratorType": f"gpu-{size}"}, "resources": {"cores": cores}} for size, cores in sizes]
        body = {"tpu": {"nodeSpec": nodes}}
        if both:
            body["scheduling"] = {"queue": "left", "alternatives": [{"queue": "right"}, {"queue": "cheap"}]}
        self.send(builders.create(id_, project=project_of(id_), body=body))

    @precondition(lambda self: self.state.resources)
    @rule(
        data=st.data(),
        change=st.sampled_from(
            [
                *({"queue": name} for name in QUEUES),
                {"first": True},
                {"dropHosts": True},
                {"resources": {"memory": "8G"}},
                {"acceleratorType": "gpu-0.25"},
            ]
        ),
    )
    def update(self, data, change):
        self.send({"update": {"name": data.draw(st.sampled_from(list(self.state.resources))), **change}})

    @rule()
    def explain_everything(self):
        mirror = stored(self.state)
        for name, resource in list(mirror.resources.items()):
            if resource.state in QUEUED:
                assert explain(mirror, name, mirror.time).cause != "NEXT_PASS", "nothing that could start is waiting"

    def check_move(self, event, resource):
        if event.data.reason == "PREEMPTED" and event.data.to == "SUSPENDING":
            assert resource.tier == "spot", "only spot is preempted"
        if event.data.to == "PROVISIONING":
            self.check_what_it_got(resource)
            self.check_its_queue(resource)
            if not any(part.fraction for part in resource.placement):  # a part may join a chip of which one is claimed
                check_grant(self.folded, resource, event.time)

    def check_what_it_got(self, resource):
        spec = resource.spec
        for part in resource.placement:
            named = next(node.resources for node in spec.nodes if node.id == part.node)
            assert part.cores >= 1
            assert part.memory_mib >= 1
            assert not named or named.cores in (None, -1, part.cores)
            assert not named or named.memory_mib in (None, -1, part.memory_mib)
            assert part.host in (spec.hosts or CORES)
            assert part.host not in spec.exclude
            if part.fraction and not self.folded.fleet.pools[spec.pool].share_chips_between_projects:
                sharers = self.auditor.parts[f"/locations/{builders.LOCATION}", part.host, part.chips[0]]
                assert {name.split("/")[1] for name in sharers} == {resource.project}, "one project to a chip"

    def check_its_queue(self, resource):
        fleet, spec = self.folded.fleet, resource.spec
        if not fleet.queues:
            return
        queue = fleet.queues[spec.queue]
        assert {part.host for part in resource.placement} <= set(queue.hosts or CORES)
        assert queue.tier != "spot" or resource.tier == "spot"
        beside = [each for each in self.folded.resources.values() if each.placement and each.spec.queue == spec.queue]
        if queue.max_cores_per_host:
            cores = Counter()
            for part in (part for each in beside if each.spec.policy.core_caps for part in each.placement):
                cores[part.host] += part.cores
            assert all(cores[part.host] <= queue.max_cores_per_host for part in resource.placement)
        if limits := queue.per_owner:
            own = [each for each in beside if each.owner == resource.owner]
            assert len(own) <= (limits.running or 99)
            assert sum(each.spec.chips for each in own if each.spec.pool == spec.pool) <= limits.chips.get(
                spec.pool, 99
            )

    def taken(self):
        taken = defaultdict(Counter)
        for part in (part for each in self.state.resources.values() for part in each.placement):
            taken[part.host].update(cores=part.cores, memory=part.memory_mib)
            taken[part.host].update(dict.fromkeys(part.chips, 1))
        return taken

    @invariant()
    def no_host_is_over_full(self):
        for host, taken in self.taken().items():
            assert taken["cores"] <= CORES[host]
            assert taken["memory"] <= GIB[host] * 1024

    @invariant()
    def no_plain_request_waits_beside_room(self):
        """Of those that name both cores and memory, on hosts that nobody has a hold or a claim on."""
        resources, fleet, taken = list(self.state.resources.values()), self.state.fleet, self.taken()
        if any(each.claim for each in resources) or not fleet.pools["gpu"].backfill:
            return
        spoken_for = {host for each in resources for host in each.hold or ()} | set(self.state.hosts)
        for each in resources:
            spec, queue = each.spec, fleet.queues.get(each.spec.queue)
            (node, *others), named = spec.nodes, spec.nodes[0].resources
            is_limited = each.project == "speech" or (queue and (queue.per_owner or queue.max_cores_per_host))
            if each.state != "WAITING_FOR_RESOURCES" or each.not_before or others or is_limited or spec.constraint:
                continue
            if node.chips not in range(CHIPS + 1) or not named or min(named.cores or 0, named.memory_mib or 0) < 1:
                continue
            hosts = set(fleet.pools[spec.pool].hosts) & set(spec.hosts or CORES) & set((queue and queue.hosts) or CORES)
            for host in hosts - spoken_for - set(spec.exclude):
                assert (
                    sum(chip not in taken[host] for chip in range(CHIPS)) < node.chips
                    or taken[host]["cores"] + named.cores > CORES[host]
                    or taken[host]["memory"] + named.memory_mib > GIB[host] * 1024
                ), f"{each.name} waits, although {host} has room"
