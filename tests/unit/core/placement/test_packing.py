from itertools import pairwise, product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sliceq.core.placement import packing, search
from sliceq.explain.activities import explain
from tests.support.builders import location, node_specs, pool
from tests.support.examples import scaled
from tests.support.lab import Lab

WAITING = "WAITING_FOR_RESOURCES"


def blocks(*sizes):
    return {f"r{n}": {"hosts": f"b{n}h[1-{size}]", "block": f"b{n}"} for n, size in enumerate(sizes)}


def test_small_requests_fill_one_host_before_they_open_another():
    lab = Lab()
    for id_, type_ in [("a", "gpu-4"), ("b", "gpu-6"), ("c", "gpu-2"), ("d", "gpu-3")]:
        lab.ask(id_, type_)
    placed = [(member.host, member.chips) for id_ in "abcd" for member in lab[id_].placement]
    assert placed == [("h1", (0, 1, 2, 3)), ("h2", (0, 1, 2, 3, 4, 5)), ("h2", (6, 7)), ("h1", (4, 5, 6))]


def test_a_slice_never_spans_blocks_but_a_requests_nodes_may():
    lab = Lab(racks=blocks(2, 2))
    lab.ask("one-slice", "gpu-32")
    lab.ask("two-slices", "gpu-16", nodes=2)
    assert lab.states("one-slice", "two-slices") == ["FAILED", "ACTIVE"]
    assert [(m.node, m.host) for m in lab["two-slices"].placement] == [
        *[("two-slices-0", "b0h1"), ("two-slices-0", "b0h2")],
        *[("two-slices-1", "b1h1"), ("two-slices-1", "b1h2")],
    ]


def test_the_tightest_block_is_used_so_that_the_large_one_stays_whole():
    lab = Lab(racks=blocks(4, 2))
    lab.ask("small", "gpu-1")
    lab.ask("host", "gpu-8")
    lab.ask("large", "gpu-32")
    assert lab.hosts("small") + lab.hosts("host") == ["b1h1", "b1h2"]
    assert lab["large"].state == "ACTIVE"


def test_a_slice_takes_as_few_racks_as_it_can():
    lab = Lab(racks={"a": {"hosts": "a[1-2]"}, "b": {"hosts": "b[1-4]"}, "c": {"hosts": "c[1-3]"}})
    lab.ask("three", "gpu-24")
    assert lab.hosts("three") == ["c1", "c2", "c3"]
    lab.do("release", "three")
    lab.ask("six", "gpu-48")
    assert lab.hosts("six") == ["a1", "a2", "b1", "b2", "b3", "b4"]


def test_a_request_that_only_partly_fits_holds_nothing():
    lab = Lab(hosts=3)
    lab.ask("holder", lasting=10)
    lab.ask("gang", nodes=3)
    assert (lab["gang"].state, lab["gang"].placement) == (WAITING, ())
    lab.at(10)
    assert sorted(lab.hosts("gang")) == ["h1", "h2", "h3"]


def test_mixed_sizes_are_placed_where_the_first_choice_would_not_do():
    lab = Lab(racks=blocks(6, 7))
    lab.ask("a", body=node_specs("gpu-32", "gpu-24", "gpu-24", "gpu-24"))
    assert lab["a"].state == "ACTIVE"


def test_higher_priority_goes_first_and_then_earlier_arrival():
    lab = Lab(hosts=1)
    lab.ask("holder", lasting=5)
    lab.ask("has-the-hold", lasting=5)
    for id_, priority in [("third", 0), ("first", 5), ("last", -1), ("second", 5)]:
        lab.ask(id_, priority=priority, lasting=10)
    lab.at(100)
    assert [lab.started(id_) for id_ in ("first", "second", "third", "last")] == [10, 20, 30, 40]


def test_without_backfill_nothing_passes_a_request_that_waits():
    lab = Lab(hosts=2, backfill=False)
    lab.ask("holder", lasting=100)
    lab.ask("large", "gpu-16", lasting=50)
    lab.ask("small", "gpu-1", max_run=1)
    lab.at(1000)
    assert (lab.started("large"), lab.started("small")) == (100, 150)


def fits_somehow(sizes, block_sizes, per_host):
    """Tries every block for each whole-host node, and every host for each smaller one."""
    hosts = [block for block, size in enumerate(block_sizes) for _ in range(size)]
    large, small = [s for s in sizes if s >= per_host], [s for s in sizes if s < per_host]
    for homes in product(range(len(hosts)), repeat=len(small)):
        if any(sum(s for s, h in zip(small, homes, strict=True) if h == host) > per_host for host in homes):
            continue
        for choice in product(range(len(block_sizes)), repeat=len(large)):
            used = [hosts[host] for host in set(homes)]
            used += [block for size, block in zip(large, choice, strict=True) for _ in range(size // per_host)]
            if all(used.count(block) <= size for block, size in enumerate(block_sizes)):
                return True
    return False


@settings(max_examples=scaled(150))
@given(
    st.lists(st.sampled_from([1, 2, 3, 4, 5, 10, 15]), min_size=1, max_size=4),
    st.lists(st.integers(1, 3), min_size=1, max_size=3),
)
def test_a_request_is_placed_exactly_when_brute_force_finds_room(sizes, block_sizes):
    lab = Lab(chips=5, racks=blocks(*block_sizes))
    lab.ask("a", body=node_specs(*(f"gpu-{size}" for size in sizes)))
    assert lab["a"].state == ("ACTIVE" if fits_somehow(sizes, block_sizes, 5) else "FAILED")


def mix(*counts_and_sizes):
    return node_specs(*(f"gpu-{size}" for count, size in counts_and_sizes for _ in range(count)))


@pytest.mark.parametrize("copies", [1, 2, 12])
def test_nodes_that_fill_every_chip_are_placed(copies):
    lab = Lab(hosts=7 * copies)
    lab.ask("a", body=mix((copies, 4), (12 * copies, 3), (8 * copies, 2)))
    assert lab.started("a") == 0


def test_nodes_that_are_proved_not_to_fit_together_fail():
    lab = Lab(hosts=7)
    lab.ask("a", body=mix((1, 6), (13, 3), (1, 2)))
    assert lab["a"].reason == "UNSATISFIABLE"


@pytest.mark.parametrize("constraint", [None, "cardinality,node,t,0,5"])
def test_a_search_that_gave_up_fails_nobody_and_says_so(monkeypatch, constraint):
    monkeypatch.setattr(packing, "RETRIES", 1)
    monkeypatch.setattr(search, "SPARE_STEPS", 1)
    lab = Lab(hosts=7)
    lab.ask("a", body=mix((1, 4), (12, 3), (8, 2)), tags=["t"], placement=constraint)
    lab.apply(location({"gpu": pool(7, noticeSeconds=1)}))
    view = explain(lab.location, lab.name("a"), 0)
    assert (view.state, view.cause, lab["a"].hold) == (WAITING, "SEARCH_GAVE_UP", None)
    assert "gave up" in view.message


@settings(max_examples=scaled(100))
@given(st.lists(st.lists(st.integers(1, 7), max_size=4), min_size=2, max_size=12))
def test_whatever_was_cut_from_full_hosts_fits_on_them_again(cuts):
    sizes = [high - low for own in cuts for low, high in pairwise([0, *sorted(set(own)), 8])]
    lab = Lab(hosts=len(cuts))
    lab.ask("a", body=mix(*((1, size) for size in sizes)))
    assert lab["a"].state == "ACTIVE"
