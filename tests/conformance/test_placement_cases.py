"""Cases of YARN's constraint language. Where a case has a recommended result, that is the one that binds."""

import json

import msgspec
import pytest

from sliceq import Refused, placement
from sliceq.core.index.layout import Layout, numbers_in
from sliceq.core.index.shape import loosest_as_written
from sliceq.core.index.tags import TagCounts
from sliceq.core.placement.constraint_filter import ConstraintFilter, OtherTags
from sliceq.core.state.windows import after_misses, relaxed_by_misses, relaxed_by_time
from sliceq.model.constraint import Attribute, DelayedOr, Tags
from sliceq.model.fleet import LeaseDriver, Pool, Rack
from sliceq.model.resource import Allocation, Attempt, Node, Resource, Spec, Tier
from sliceq.model.sizes import HostSize
from tests.support.builders import name_of


@pytest.fixture(scope="module")
def cases(reference_data):
    found = json.loads((reference_data / "reference/placement-cases.json").read_text())
    return {
        kind: [{**case, **case.get("recommended", {})} for case in found[kind]] for kind in ("parse", "satisfaction")
    }


def tree(part):
    if isinstance(part, Tags):
        targets = [{"namespace": target.namespace, "tag": target.tag} for target in part.targets]
        return {"op": "tags", "scope": part.scope, "min": part.min, "max": part.max, "targets": targets}
    if isinstance(part, Attribute):
        return {"op": "attribute", "name": part.name, "cmp": "eq" if part.equal else "ne", "values": list(part.values)}
    if isinstance(part, DelayedOr):
        steps = [{"delay": step.delay, "unit": step.unit, "constraint": tree(step.constraint)} for step in part.steps]
        return {"op": "delayed_or", "children": steps}
    return {"op": type(part).__name__.lower(), "children": [tree(child) for child in part.children]}


def parsed(text):
    try:
        return tree(placement.parse(text))
    except Refused:
        return None


def test_expressions_parse_as_the_cases_say(cases):
    expressions = [case for case in cases["parse"] if case["entry"] == "expression"]
    assert expressions
    assert {case["id"]: parsed(case["expression"]) for case in expressions} == {c["id"]: c["tree"] for c in expressions}


def request(id_, tags, constraint=None, hosts=()):
    spec = Spec("gpu", (Node(id_, 1),), Tier.ON_DEMAND, 0, tags=tuple(tags), constraint=constraint)
    placed = tuple(Allocation(id_, host, (0,)) for host in hosts)
    name = name_of(id_)
    return Resource(name, "vision", id_, 1, 1, spec, msgspec.Raw(), "ACCEPTED", (), current_attempt=Attempt(placed))


def passing_hosts(case):
    """A case's application may have members with different tags, which no one request has; they are put in by hand."""
    racks = {}
    for host in case["hosts"]:
        racks.setdefault(host["rack"], []).append(host)
    if any(host["attributes"] for host in case["hosts"]):  # ours are set by rack
        racks = {host["name"]: [host] for host in case["hosts"]}
    config = {
        name: Rack(tuple(h["name"] for h in hosts), None, hosts[0]["attributes"]) for name, hosts in racks.items()
    }
    layout = Layout(Pool(8, LeaseDriver(), 0, True, config), {}, lambda _: HostSize(8))
    tag_counts, own = TagCounts(layout), []
    entries = [(host["name"], entry) for host in case["hosts"] for entry in host["tags"]]
    for number, (host, entry) in enumerate(entries):
        if entry["app"] == case["app"]:
            own.append((layout.numbers[host], entry))
        else:
            tag_counts.change(request(f"{entry['app']}-{number}", [entry["tag"]], hosts=[host] * entry["count"]), 1)

    asker = request(case["app"], case.get("source_tags", ()), placement.parse(case["expression"]))
    asker = msgspec.structs.replace(asker, windows=relaxed_by_time(asker, case.get("elapsed_ms", 0)))
    for _ in range(case.get("missed", 0)):
        asker = msgspec.structs.replace(asker, windows=after_misses(asker, 1))
        asker = msgspec.structs.replace(asker, windows=relaxed_by_misses(asker, 0) or asker.windows)

    shape = loosest_as_written(asker)
    host_filter = ConstraintFilter(shape.constraints[0], shape, layout, tag_counts, OtherTags.AS_NOW)
    for (target, _), tally in host_filter._all.items():
        for host, entry in own:
            if entry["tag"] == target.tag and target.namespace != "not-self":
                tally.change(host, entry["count"])
    return sorted(layout.names[host] for host in numbers_in(host_filter.passing()))


def test_hosts_pass_as_the_cases_say(cases):
    assert cases["satisfaction"]
    found = {case["id"]: passing_hosts(case) for case in cases["satisfaction"]}
    assert found == {case["id"]: case["satisfied_by"] for case in cases["satisfaction"]}
