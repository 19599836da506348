"""Cores, memory, parts of chips and queues, in a CSV and in histories."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from sliceq.parsing.files import read_fleet_file
from sliceq_cli.main import cli
from sliceq_slurm.history.workload import read_recording
from tests.support.builders import location, pool
from tests.unit.simulation.test_recordings import sacct

GIB = 1024
POOLS = {
    "a100": pool(racks={"r": {"hosts": "a[1-2]"}}, coresPerHost=64, memoryPerHost="1000G", partsPerChip=4),
    "rtx": pool(chips=4, racks={"r": {"hosts": "r1"}}, coresPerHost=16, memoryPerHost="100G", partsPerChip=3),
    "cpu": pool(chips=32, racks={"r": {"hosts": "c[1-2]"}}, chip="cpu", memoryPerHost="250000M"),
}
QUEUES = {
    "gpu": {"hosts": "a[1-2],r1", "default": True, "maxRunSeconds": 86400, "defaultRunSeconds": 600},
    "debug": {"hosts": "r1", "priority": 50, "maxRunSeconds": 3600},
    "batch": {"hosts": "c[1-2]"},
}
FLEET = location(POOLS, queues=QUEUES, qos={"brief": {"maxRunSeconds": 7200}})
HEADER = "id,submit,duration,chips,cores,memory,queue,limit,qos,pool"


@pytest.fixture
def simulate(tmp_path):
    def simulate_(*lines, fleet=FLEET, flags=("--json",)):
        (tmp_path / "fleet.yaml").write_text(json.dumps({"locations": {"lab": fleet}}))
        (tmp_path / "jobs").write_text("\n".join(lines))
        files = [f"--fleet={tmp_path}/fleet.yaml", f"--events={tmp_path}/events", f"{tmp_path}/jobs"]
        return CliRunner().invoke(cli, ["simulate", *files, *flags])

    return simulate_


@pytest.fixture
def granted(simulate, tmp_path):
    """For each host of each job: the host, and its chips, cores and memory there."""

    def granted_(*lines, **options):
        result = simulate(*lines, **options)
        assert result.exit_code == 0, result.stderr
        events = [json.loads(line)["data"] for line in (tmp_path / "events").read_text().splitlines()]
        return [
            (each["host"], each.get("fraction", len(each["chips"])), each.get("cores"), each.get("memoryMib"))
            for event in events
            if event.get("to") == "PROVISIONING"
            for each in event["placement"]
        ]

    return granted_


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("1,18,300G", ("a1", 1, 18, 300 * GIB)),
        ('1,all,"1,5 GiB"', ("a1", 1, 64, 1536)),
        ("0,32,64gb", ("a1", 0, 32, 64 * GIB)),
        ("0.2,,", ("a1", 0.25, 2, 32000)),
        ("0.67,1,1G,debug", ("r1", pytest.approx(2 / 3, abs=1e-4), 1, GIB)),
        ("1.5,,,DEBUG", ("r1", 2, 8, 50 * GIB)),
        ("0,8,1G,batch", ("c1", 8, 8, GIB)),
    ],
)
def test_a_row_gets_what_it_names_in_a_pool_of_its_queue(granted, cells, expected):
    assert granted(HEADER, f"a,0,60,{cells}") == [expected]


def test_a_row_passes_over_a_pool_whose_hosts_are_too_small(granted):
    fleet = location({name: POOLS[name] for name in ("cpu", "rtx", "a100")}, queues={"all": {"default": True}})
    rows = ["a,0,1,1,,50G", "b,0,1,1,,500G", "c,0,1,0,4"]
    assert [host for host, *_ in granted(HEADER, *rows, fleet=fleet)] == ["r1", "a1", "c1"]


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        ("1,,300", "memory '300' has no unit"),
        ("1,1.5", "cores must be a whole number"),
        ("1,,,debgu", "did you mean 'debug'?"),
        ("1,,,debug,2h", "queue debug allows at most 3600s"),
        ("1,,,,2d", "queue gpu allows at most 86400s"),
        ("1,,,,3h,brief", "qos brief allows at most 7200s"),
        ("1,,,,,,cpu", "queue gpu has no host of pool cpu; use one of the queues: batch"),
    ],
)
def test_a_row_that_its_queue_or_size_rules_out_is_named_by_line(simulate, cells, words):
    result = simulate(HEADER, "a,0,1,1", f"b,0,1,{cells}")
    assert result.exit_code == 1
    assert "line 3: " in result.stderr
    assert words in result.stderr


def test_what_a_simulation_cannot_use_is_told_once(simulate):
    result = simulate(
        "id,submit,duration,chips,memory,queue,CPUs", "a,0,1,1,1G,x,4", "b,0,1,1,2G,y,4", fleet=location()
    )
    assert json.loads(result.stdout)["started"] == 2
    for words in ("to use it, name it 'cores'", "the fleet has no queue", "pool gpu has no memoryPerHost"):
        assert result.stderr.count(words) == 1


def test_results_have_waits_by_queue_and_the_use_of_each_resource(simulate, tmp_path):
    fleet = location({"a100": POOLS["a100"]}, queues={"one": {"hosts": "a1"}, "two": {"hosts": "a2"}})
    rows = [HEADER, "a,0,100,0.5,16,800G,one", "b,0,100,0,48,800G,one", "c,0,200,2,32,200G,two"]
    totals = json.loads(simulate(*rows, fleet=fleet).stdout)
    assert {name: each["maxWaitSeconds"] for name, each in totals["byQueue"].items()} == {"one": 100, "two": 0}
    assert list(totals["bySize"]) == ["0", "<1", "2"]
    use = [totals[key] for key in ("utilization", "coreUtilization", "memoryUtilization")]
    assert use == [(0.25 + 2) / 16, (32 + 32) / 128, (800 + 200) / 2000]
    printed = simulate(*rows, fleet=fleet, flags=[f"--report={tmp_path}/report"]).stdout
    assert "Utilization 14.1% (cores 50.0%, memory 50.0%)" in printed
    assert all(words in (tmp_path / "report").read_text() for words in ("Use: memory held", "QUEUE", "&lt;1"))


def test_a_pool_of_cores_does_not_hide_the_use_of_accelerators(simulate):
    assert json.loads(simulate(HEADER, "a,0,100,16").stdout)["acceleratorUtilization"] == 16 / 20


@pytest.mark.parametrize(
    "change",
    [
        {"AllocTRES": "cpu=32,gres/gpu=4,mem=125G,node=2"},
        {"AllocTRES": "cpu=32,gres/gpu=4,mem=128000M,node=2", "ReqMem": "1Gn"},
        {"AllocTRES": "cpu=32,gres/gpu=4,node=2", "ReqMem": "4000Mc"},
        {"AllocTRES": "cpu=32,gres/gpu=4,node=2", "ReqMem": "62.50Gn"},
        {"AllocTRES": None, "ReqTRES": "cpu=1,gres/gpu=4,mem=125G,node=2", "AllocCPUS": "32"},
        {"AllocTRES": None, "AllocGRES": "gpu:4", "NCPUS": "32", "NNodes": "2", "ReqMem": "125G"},
    ],
)
def test_each_spelling_of_a_jobs_cores_and_memory_means_the_same(granted, change):
    assert granted(sacct({"NodeList": "a[1-2]"} | change)) == [("a1", 2, 16, 64000), ("a2", 2, 16, 64000)]


@pytest.mark.parametrize(
    ("partition", "host", "tres", "expected"),
    [
        ("gpu", "a[1-2]", "cpu=9,gres/gpu=9,mem=2G,node=2", [(5, 5, GIB), (4, 4, GIB)]),
        ("gpu", "", "cpu=9,gres/gpu=9,mem=2G", [(5, 5, GIB), (4, 4, GIB)]),
        ("gpu", "a1", "cpu=2,gres/shard:a100=3,gres/shard=3,mem=1G", [(0.75, 2, GIB)]),
        ("gpu", "a1", "cpu=20,mem=1G,node=1", [(0, 20, GIB)]),
        ("debug", "", "cpu=2,mem=1G", [(0, 2, GIB)]),
        ("batch", "c1", "cpu=20,mem=244.14G,node=1", [(20, 20, 250000)]),
        ("batch", "c1", "cpu=20,mem=0.24T,node=1", [(20, 20, 250000)]),
    ],
)
def test_a_recorded_job_gets_what_it_had_and_no_more(granted, partition, host, tres, expected):
    history = sacct({"Partition": partition, "NodeList": host, "AllocTRES": tres})
    assert [each[1:] for each in granted(history)] == expected


def test_partitions_are_queues_and_any_of_several_will_do(simulate, tmp_path):
    def targets(**change):
        simulate(text := sacct({"Timelimit": "01:00:00"} | change))
        ((_, _, create, _),) = read_recording(Path(), text.encode(), read_fleet_file(tmp_path / "fleet.yaml")).arrivals
        return [(each.queue, each.pool, each.qos) for each in create.spec.variants()]

    assert targets(QOS="brief") == [("gpu", "a100", "brief"), ("gpu", "rtx", "brief")]
    assert targets(Partition="debug,gpu", NodeList="r1") == [("debug", "rtx", None), ("gpu", "rtx", None)]
    assert targets(Partition="debug,gpu", NodeList="r1", Timelimit="02:00:00") == [("gpu", "rtx", None)]
    assert targets(AllocTRES="gres/gpu:rtx=1", QOS="normal") == [("gpu", "rtx", None)]


def test_a_history_says_what_the_fleet_lacks_for_it(simulate):
    usual = {"QOS": "", "Timelimit": "Partition_Limit", "NodeList": "r1"}
    changes = [
        {"Partition": "retired"},
        {"QOS": "gold"},
        {"Partition": "debug", "Timelimit": "02:00:00"},
        {"AllocTRES": "cpu=1,gres/gpu=1,mem=200G"},
    ]
    totals = json.loads(simulate(sacct(*(usual | {"JobID": str(n)} | each for n, each in enumerate(changes)))).stdout)
    assert (totals["started"], totals["cut"]) == (2, 0)
    remarks = {each["firstLines"][0]: each["cause"] for each in totals["changed"] + totals["leftOut"]}
    words = {2: "went to queue gpu", 3: "no qos 'gold'", 4: "queue debug allows", 5: "more memory than any host"}
    assert all(each in remarks[line] for line, each in words.items())


def test_a_host_that_the_fleet_lacks_is_named(simulate):
    result = simulate(sacct({"NodeList": "old[7-8]"}), fleet=location(POOLS))
    assert "the fleet lacks its host, such as 'old7'" in result.stderr


def test_swf_has_memory_for_each_processor_and_numbered_queues(granted, simulate):
    rows = [
        "; Queue: 2 batch",
        "1 0 5 100 4 -1 999 4 600 2048 1 1 1 -1 2 -1 -1 -1 short 1:ppn=4",
        "2 200 5 100 2 -1 1024 2 600 -1 1 1 1 -1 7 -1 -1 -1 short 1:ppn=2",
    ]
    assert granted(*rows) == [("c1", 4, 4, 8), ("a1", 2, 16, 2)]
    assert "20 fields, and those after SWF's 18 are skipped" in simulate(*rows).stdout


def test_a_job_that_no_host_could_hold_is_named_with_the_cause(simulate):
    result = simulate(HEADER, "a,0,1,1", "b,0,1,1,,9T")
    assert json.loads(result.stdout)["unfinished"] == 1
    assert "line 3: b can never start: it needs 9,216 GiB of memory" in result.stderr
