from itertools import permutations, product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sliceq import placement
from tests.support.builders import node_specs
from tests.support.constraints import Site, is_valid_gang
from tests.support.examples import scaled
from tests.support.lab import Lab

WAITING = "WAITING_FOR_RESOURCES"
RACKS = {
    "a": {"hosts": "a[1-2]", "attributes": {"fabric": "eth"}},
    "b": {"hosts": "b[1-2]", "attributes": {"fabric": "ib"}},
}


@pytest.fixture
def lab():
    return Lab(racks=RACKS)


@pytest.fixture
def one_free_host_in_each_rack(lab):
    for rack in "ab":
        lab.ask(f"in-{rack}", placement=f"fabric={RACKS[rack]['attributes']['fabric']}")
    return lab


def test_attributes_choose_hosts_and_one_that_no_host_has_is_unsatisfiable(lab):
    lab.ask("a", "gpu-16", placement="fabric=ib,roce")
    lab.ask("b", placement="fabric=roce")
    lab.ask("c", "gpu-24", same_rack=True)
    assert (lab.hosts("a"), lab["b"].reason, lab["c"].reason) == (["b1", "b2"], "UNSATISFIABLE", "UNSATISFIABLE")


def test_members_can_be_kept_apart(lab):
    lab.ask("a", "gpu-1", nodes=2, tags=["t"], placement="notin,rack,t")
    lab.ask("b", "gpu-1", nodes=4, tags=["t"], placement="cardinality,node,t,0,1")
    assert lab.hosts("a") == ["a1", "b1"]
    assert max(map(lab.hosts("b").count, lab.hosts("b"))) == 2


@pytest.mark.parametrize("namespace", ["all", "not-self", "app-id/cache", "app-tag/vision", "app-tag/storage"])
def test_a_request_waits_for_another_requests_tag_and_then_joins_it(lab, namespace):
    lab.ask("a", placement=f"in,rack,{namespace}/data")
    assert (lab["a"].state, lab["a"].hold) == (WAITING, None)
    lab.ask("cache", tags=["data"], labels={"storage": "yes"}, placement="fabric=ib")
    assert lab.hosts("a") == ["b2"]


def test_a_window_of_time_passes_by_timer_from_arrival(one_free_host_in_each_rack):
    lab = one_free_host_in_each_rack
    lab.at(7)
    lab.ask("gang", "gpu-16", same_rack=True, relax_after=600)
    lab.at(1000)
    assert (lab.started("gang"), lab.hosts("gang")) == (607, ["a2", "b2"])


def test_within_its_window_a_request_takes_the_rack_that_comes_free(one_free_host_in_each_rack):
    lab = one_free_host_in_each_rack
    lab.ask("gang", "gpu-16", same_rack=True, relax_after=600)
    lab.at(100)
    lab.do("release", "in-b")
    assert lab.hosts("gang") == ["b1", "b2"]


def test_windows_follow_one_another_in_either_unit_down_to_a_floor(lab):
    steps = "timed,2,OPPORTUNITIES,fabric=x:timed,5000,MILLISECONDS,fabric=y:timed,1,OPPORTUNITIES,fabric=z"
    lab.ask("a", placement=f"DELAYED_OR({steps}:fabric=ib)")
    lab.simulator.advance()
    assert (lab.started("a"), lab.hosts("a")) == (20 + 5 + 10, ["b1"])


def test_an_earlier_child_is_still_preferred_once_a_later_one_is_open(lab):
    lab.ask("filler", "gpu-32", lasting=100)
    lab.ask("a", placement="DELAYED_OR(timed,1000,MILLISECONDS,fabric=ib:fabric=eth)")
    lab.at(100)
    assert lab.hosts("a") == ["b1"]


def test_a_full_pool_gives_no_opportunities_and_other_arrivals_give_none_either(lab):
    lab.ask("filler", "gpu-32", lasting=100)
    lab.ask("a", placement="timed,3,OPPORTUNITIES,fabric=x")
    lab.at(101)
    for number in range(5):
        lab.ask(f"other{number}", "gpu-1")
    lab.at(1000)
    assert lab.started("a") == 130


def test_freed_chips_are_an_opportunity(lab):
    lab.ask("brief", lasting=1)
    lab.ask("briefer", lasting=2)
    lab.ask("a", placement="timed,2,OPPORTUNITIES,fabric=x")
    lab.at(100)
    assert lab.started("a") == 2


def test_the_offer_after_the_last_miss_is_taken_before_those_behind_get_it():
    lab = Lab(hosts=1)
    lab.ask("holder", lasting=5)
    lab.ask("picky", priority=9, placement="timed,1,OPPORTUNITIES,f=a")
    for id_ in "ab":
        lab.ask(id_, tier="spot", lasting=5)
    lab.at(100)
    assert (lab.started("picky"), lab["b"].attempt) == (10, 0)


def test_a_request_that_counts_opportunities_is_not_starved_of_them(lab):
    for number in range(150):
        lab.at(number * 3)
        lab.ask(f"small{number}", "gpu-1", lasting=95)
        if number == 40:
            lab.ask("large", "gpu-32", placement="timed,2,OPPORTUNITIES,fabric=x")
    assert lab.started("large") == 120 + 95 + 20


def test_one_rack_with_room_is_found_among_thousands_without():
    racks = {f"r{n}": {"hosts": f"r{n}h[1-{4 if n == 2900 else 3}]"} for n in range(3000)}
    lab = Lab(racks=racks)
    lab.ask("a", "gpu-16", nodes=2, same_rack=True)
    assert lab.hosts("a") == [f"r2900h{n}" for n in range(1, 5)]


SITES = {
    f"{rack}{n}": Site(rack, "near" if rack < "c" else "far", {"kind": "odd" if rack == "b" else "plain"})
    for rack in "abc"
    for n in (1, 2)
}
scopes = st.sampled_from(["node", "rack", "block"])
targets = st.sampled_from(["t", "all/t", "not-self/t", "all/u"])
leaves = st.one_of(
    st.builds(placement.within, scopes, targets),
    st.builds(placement.cardinality, scopes, targets, at_least=st.integers(0, 1), at_most=st.integers(1, 2)),
    st.builds(placement.not_within, scopes, targets),
    st.just(placement.attribute("kind", "odd")),
    st.just(placement.not_attribute("kind", "odd")),
)
constraints = st.recursive(
    leaves, lambda c: st.builds(lambda a, b, both: a & b if both else a | b, c, c, st.booleans()), max_leaves=3
)
residents = st.lists(st.tuples(st.sampled_from([1, 1, 2]), st.sampled_from("tu"), scopes), max_size=4)


def placements(sizes, free):
    """Every way to put the nodes on hosts of two chips, as a list of hosts."""
    ways = [
        [hosts for hosts in permutations(SITES, max(1, size // 2)) if list(hosts) == sorted(hosts)] for size in sizes
    ]
    for nodes in product(*ways):
        used = dict.fromkeys(SITES, 0)
        for size, hosts in zip(sizes, nodes, strict=True):
            for host in hosts:
                used[host] += min(size, 2)
        if all(used[h] <= free[h] for h in SITES) and all(len({SITES[h].block for h in hosts}) == 1 for hosts in nodes):
            yield [host for hosts in nodes for host in hosts]


@settings(max_examples=scaled(400))
@given(
    constraints,
    residents,
    st.sampled_from([[1], [2], [4], [6], [8], [1, 1], [1, 1, 1], [2, 2, 2], [4, 1], [2, 1, 1], [4, 4]]),
)
def test_a_gang_is_never_placed_wrongly_and_one_of_like_members_is_never_missed(constraint, others, sizes):
    racks = {s.rack: {"hosts": f"{s.rack}[1-2]", "block": s.block, "attributes": s.attributes} for s in SITES.values()}
    lab, free, present = Lab(chips=2, racks=racks), dict.fromkeys(SITES, 2), []
    for number, (chips, tag, apart) in enumerate(others):
        lab.ask(f"o{number}", f"gpu-{chips}", tags=[tag], placement=f"notin,{apart},all/{tag}")
        for host in lab.hosts(f"o{number}"):
            free[host] -= chips
            present.append((host, tag))
        if not lab.hosts(f"o{number}"):
            lab.do("release", f"o{number}")
    lab.ask("gang", body=node_specs(*(f"gpu-{size}" for size in sizes)), tags=["t"], placement=constraint)

    valid = (hosts for hosts in placements(sizes, free) if is_valid_gang(constraint, hosts, {"t"}, present, SITES))
    if lab["gang"].placement:
        assert lab.hosts("gang") in valid
    elif len(sizes) == 1 or (len(set(sizes)) == 1 and sizes[0] <= 2):
        assert next(valid, None) is None
