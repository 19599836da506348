import random

import pytest

from sliceq.core.index.amounts import Amounts
from tests.support.agent_lab import AgentLab
from tests.support.builders import location, pool
from tests.support.lab import Lab, refusal

A100 = {"chips": 8, "coresPerHost": 128, "memoryPerHost": "1000G", "partsPerChip": 4}
GIB = 1024


def lab_of(hosts=1, **more):
    return Lab(**{**A100, "hosts": hosts, **more})


def got(lab, id_):
    return [(each.host, len(each.chips), each.cores, each.memory_mib) for each in lab[id_].placement]


@pytest.mark.parametrize(
    ("type_", "named", "chips", "cores", "memory"),
    [
        ("gpu-2", {}, 2, 32, 250 * GIB),
        ("gpu-1", {"cores": 18, "memory": "300G"}, 1, 18, 300 * GIB),
        ("gpu-1", {"memory": "1G"}, 1, 16, GIB),
        ("gpu-1", {"cores": "all", "memory": "all"}, 1, 128, 1000 * GIB),
        ("gpu-0", {}, 0, 1, 8000),
        ("gpu-0", {"cores": 32}, 0, 32, 250 * GIB),
        ("gpu-0.25", {}, 1, 4, 32_000),
    ],
)
def test_a_request_gets_what_it_names_and_otherwise_its_share(type_, named, chips, cores, memory):
    lab = lab_of()
    lab.ask("a", type_, **named)
    assert got(lab, "a") == [("h1", chips, cores, memory)]


def test_each_host_of_a_node_gets_what_is_named_and_a_rack_may_be_larger():
    racks = {"small": {"hosts": "h[1-2]"}, "large": {"hosts": "h[3-4]", "memory": "2000G"}}
    lab = lab_of(racks=racks)
    lab.ask("wide", "gpu-16", cores=8, memory="1500G")
    assert got(lab, "wide") == [("h3", 8, 8, 1500 * GIB), ("h4", 8, 8, 1500 * GIB)]


def test_with_no_sizes_and_no_agents_cores_and_memory_are_not_counted():
    lab = Lab(hosts=1)
    lab.ask("a", "gpu-1", cores=999, memory="99T")
    assert got(lab, "a") == [("h1", 1, None, None)]
    assert "gpu has no coresPerHost" in refusal(lab.ask("b", "gpu-0"))[1]


@pytest.mark.parametrize(
    ("named", "message"),
    [
        (
            {"memory": "1001G"},
            "it needs 1,001 GiB of memory on a host, but no host of pool gpu has more than 1,000 GiB",
        ),
        ({"cores": 129}, "it needs 129 cores on a host, but no host of pool gpu has more than 128"),
    ],
)
def test_more_than_any_host_has_fails_at_once(named, message):
    lab = lab_of()
    lab.ask("a", "gpu-1", **named)
    assert lab["a"].state == "FAILED"
    assert message in lab["a"].error.message


@pytest.mark.parametrize(
    ("first", "cause", "words"),
    [
        ({"memory": "900G"}, "MEMORY", "needs 125 GiB of memory on a host; of the hosts that have its chips free, h1"),
        ({"cores": 120}, "CORES", "needs 16 cores on a host; of the hosts that have its chips free, h1 has the most"),
    ],
)
def test_why_names_the_resource_that_is_short(first, cause, words):
    lab = lab_of()
    lab.ask("greedy", "gpu-1", **first)
    lab.ask("a", "gpu-1")
    why = lab.why("a")
    assert (why.reason, why.cause) == ("CAPACITY", cause)
    assert words in why.message
    assert [each.name for each in why.blockers] == [lab.name("greedy")]
    lab.do("release", "greedy")
    assert lab["a"].state == "ACTIVE"


def test_a_request_that_needs_less_passes_many_in_its_line_that_do_not_fit():
    lab = lab_of(hosts=2)
    lab.ask("full", "gpu-8", max_run=1000)
    lab.ask("most", "gpu-1", memory="900G")
    lab.ask("rest", "gpu-1", memory="90G")
    for number in range(200):
        lab.ask(f"large{number}", "gpu-1", cores=1 + number % 7, memory=f"{901 + number % 90}G")
    lab.ask("small", "gpu-1", cores=9, memory="50G")
    assert list(lab["large0"].hold) == lab.hosts("full")
    assert lab["small"].state == "WAITING_FOR_RESOURCES"
    lab.do("release", "rest")
    assert lab["small"].state == "ACTIVE"


def test_packing_leaves_no_free_chip_without_memory_where_it_need_not():
    lab = lab_of(hosts=2)
    lab.ask("six", "gpu-6", memory="700G")
    lab.ask("four", "gpu-4")
    lab.ask("a", "gpu-1", memory="300G")
    assert lab.hosts("a") == lab.hosts("four")
    lab.ask("b", "gpu-1", memory="100G")
    assert lab.hosts("b") == lab.hosts("six")


def test_work_with_no_chips_goes_where_the_chips_are_taken_already():
    lab = lab_of(hosts=3)
    lab.ask("half", "gpu-4")
    lab.ask("light", "gpu-8", cores=16, memory="100G")
    lab.ask("prepare", "gpu-0", cores=32)
    assert lab.hosts("prepare") == lab.hosts("light")


def test_parts_fill_a_chip_before_the_next_and_share_it_only_within_a_project():
    lab = lab_of()
    for id_, size in (("a", 0.5), ("b", 0.75), ("c", 0.25), ("d", 0.5)):
        lab.ask(id_, f"gpu-{size}")
    lab.ask("theirs", "gpu-0.25", project="speech")
    lab.ask("e", "gpu-0.25")
    assert [lab[id_].placement[0].chips for id_ in ("a", "b", "c", "d", "theirs", "e")] == [
        (0,),
        (1,),
        (1,),
        (0,),
        (2,),
        (3,),
    ]
    assert lab["b"].placement[0].fraction == 0.75


def test_a_pool_may_let_projects_share_a_chip_and_thirds_add_up():
    lab = lab_of(chips=1, partsPerChip=3, shareChipsBetweenProjects=True)
    for id_, size in (("a", "0.33"), ("b", "0.333"), ("c", "0.3333"), ("d", "0.33")):
        lab.ask(id_, f"gpu-{size}", project=id_)
    assert lab.states(*"abcd") == ["ACTIVE"] * 3 + ["WAITING_FOR_RESOURCES"]


@pytest.mark.parametrize(
    ("parts", "type_", "words"),
    [
        (4, "gpu-0.3", "into 4 parts (partsPerChip); use a type such as gpu-0.5"),
        (1, "gpu-0.5", "offers no parts"),
        (4, "gpu-1.5", "such as gpu-2"),
    ],
)
def test_a_part_that_the_pool_does_not_offer_is_refused(parts, type_, words):
    assert words in refusal(lab_of(partsPerChip=parts).ask("a", type_))[1]


def test_a_cpu_pools_cores_are_its_chips():
    lab = Lab(location({"cpu": pool(hosts=1, chips=64, chip="cpu", memoryPerHost="256G")}))
    lab.ask("a", "cpu-1", cores=8)
    lab.ask("b", "cpu-0")
    assert got(lab, "a") + got(lab, "b") == [("h1", 8, 8, 32 * GIB), ("h1", 1, 1, 4 * GIB)]
    assert "cpu-4 has 4 cores" in refusal(lab.ask("c", "cpu-4", cores=8))[1]


def test_only_the_spot_work_that_has_the_memory_is_preempted():
    lab = lab_of()
    lab.ask("lean", "gpu-2", tier="spot", memory="10G")
    lab.ask("no-chips", "gpu-0", tier="spot", memory="800G")
    lab.ask("a", "gpu-1", memory="500G")
    assert lab.states("lean", "no-chips") == ["ACTIVE", "SUSPENDING"]
    lab.ask("sneak", "gpu-0", memory="100G")
    lab.at(30)
    assert lab["a"].state == "ACTIVE"


def test_a_whole_chip_is_had_by_preempting_all_of_its_parts():
    lab = lab_of(chips=1)
    lab.ask("a", "gpu-0.25", tier="spot")
    lab.ask("b", "gpu-0.5", tier="spot")
    lab.ask("part", "gpu-0.5")
    assert lab.states("a", "b").count("SUSPENDING") == 1
    lab.at(30)
    lab.do("release", "part")
    lab.ask("whole", "gpu-1")
    lab.at(60)
    assert lab.states("a", "b", "whole") == ["SUSPENDED", "SUSPENDED", "ACTIVE"]


def test_a_hold_waits_for_memory_and_short_work_fills_the_gap():
    lab = lab_of()
    lab.ask("long", "gpu-1", memory="10G", max_run=9000)
    lab.ask("heavy", "gpu-1", memory="600G", max_run=1000)
    lab.ask("big", "gpu-1", memory="700G")
    lab.ask("late", "gpu-1", memory="300G", max_run=2000)
    lab.ask("short", "gpu-1", memory="300G", max_run=500)
    assert lab.states("big", "late", "short") == ["WAITING_FOR_RESOURCES"] * 2 + ["ACTIVE"]
    lab.at(1000)
    assert lab.started("big") == 1000


def test_fair_share_charges_the_largest_part_of_a_host_and_quotas_count_chips():
    lab = Lab(location({"gpu": pool(hosts=4, **A100)}, projects={"vision": {"quota": {"gpu": 4}}}))
    lab.ask("heavy", "gpu-1", memory="all")
    lab.ask("part", "gpu-0.5")
    lab.ask("cores", "gpu-0", cores=32)
    assert lab.location.usage["gpu/on-demand/project//vision"].held == 8 + 0.5 + 2
    lab.ask("over", "gpu-1")
    assert "uses 3.5 of its quota of 4" in lab.why("over").message


def test_a_host_has_what_its_agent_reports_unless_the_file_says():
    racks = {"told": {"hosts": "h1", "memory": "8G"}, "asked": {"hosts": "h2"}}
    lab = AgentLab(chips=2, racks=racks)
    lab.submit("before", "gpu-1", hosts="h2")
    for host in ("h1", "h2"):
        lab.agent(host, cores=16, memory_mib=64 * GIB)
    lab.submit("a", "gpu-1", hosts="h1")
    lab.submit("too-much", "gpu-1", memory="40G")
    assert got(lab, "a") == [("h1", 1, 8, 4 * GIB)]
    assert lab.why("too-much").cause == "MEMORY", "work from before the report has its share"
    lab.exit("before")
    assert got(lab, "too-much") == [("h2", 1, 8, 40 * GIB)]


def test_host_lists_and_the_attributes_that_name_a_host():
    lab = lab_of(hosts=4)
    lab.ask("only", "gpu-8", hosts="h[3-4]")
    lab.ask("not", "gpu-8", exclude="h1")
    lab.ask("by-attribute", "gpu-8", placement="AND(host!=h1:node!=h9)")
    assert lab.hosts("only") + lab.hosts("not") + lab.hosts("by-attribute") == ["h3", "h2", "h4"]
    lab.ask("waits", "gpu-1", exclude="h1")
    assert {(each.diagnostic, each.detail) for each in lab.why("waits").groups} == {
        ("BUSY", None),
        ("CONSTRAINT", "excluded"),
    }
    assert [each.update_flags for each in lab.why("waits").suggestions] == ["--any-host"]
    assert "lab has no host h9" in refusal(lab.ask("typo", "gpu-1", exclude="h9"))[1]


def test_the_index_of_amounts_agrees_with_looking_at_each_host():
    chance, amounts, plain = random.Random(1), Amounts(20), [0] * 20
    for _ in range(500):
        host, amount, least = chance.randrange(20), chance.randrange(-3, 300), chance.randrange(520)
        amounts.set(host, amount)
        plain[host], hosts = max(0, amount), chance.getrandbits(20)
        assert amounts.at_least(least, hosts) == hosts & sum(1 << n for n in range(20) if plain[n] >= least)
