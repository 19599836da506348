"""`fleet import`: queues from partitions."""

import json

import pytest
from click.testing import CliRunner

from sliceq.model.sizes import ALL as ALL_MEMORY
from sliceq.model.sizes import Defaults
from sliceq_cli.main import cli
from tests.support.slurm_import import imported, run

LAB = """
DefMemPerCPU=4000
PriorityDecayHalfLife=2-0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=a[1-6] Sockets=2 CoresPerSocket=32 ThreadsPerCore=2 RealMemory=1000000 Gres=gpu:a100:8
NodeName=small CPUs=64 RealMemory=256000
NodeName=large CPUs=64 RealMemory=1500000
PartitionName=DEFAULT PreemptMode=OFF PriorityTier=10
PartitionName=gpu Nodes=a[1-4] Default=YES MaxTime=2-0 DefaultTime=4:00:00
PartitionName=debug Nodes=a1 MaxTime=30 PriorityTier=50 MaxNodes=1
PartitionName=long Nodes=a[3-4] MaxTime=14-0
PartitionName=preempt Nodes=a[1-6] PriorityTier=1 PreemptMode=REQUEUE GraceTime=120
PartitionName=smith Nodes=a[5-6] PriorityTier=100 AllowAccounts=smith AllowGroups=smith
PartitionName=cpu Nodes=small,large
"""
NODE = "NodeName=n CPUs=8 RealMemory=8000 Gres=gpu:2\n"


@pytest.fixture
def simulate(tmp_path):
    def simulate_(conf, *rows):
        (tmp_path / "fleet.yaml").write_text(run(conf).stdout)
        header = "id,submit,duration,pool,chips,queue,project,limit,memory"
        (tmp_path / "jobs.csv").write_text("\n".join([header, *(row + "," * (8 - row.count(",")) for row in rows)]))
        return CliRunner().invoke(cli, ["simulate", f"--fleet={tmp_path}/fleet.yaml", f"{tmp_path}/jobs.csv", "--json"])

    return simulate_


def queue(settings, site=""):
    fleet, left_out = imported(f"{site}\n{NODE}PartitionName=p Nodes=n {settings}")
    return fleet.queues["p"], left_out


def test_a_lab_keeps_its_hardware_whole_and_its_partitions_as_queues():
    fleet, _ = imported(LAB)
    assert {name: len(pool.hosts) for name, pool in fleet.pools.items()} == {"a100": 6, "cpu": 2}
    assert {
        name: (q.priority, q.max_run_seconds, q.default_run_seconds, q.max_hosts, q.tier, q.notice_seconds, q.projects)
        for name, q in fleet.queues.items()
    } == {
        "gpu": (10, 2 * 86400, 4 * 3600, None, None, None, None),
        "debug": (50, 1800, None, 1, None, None, None),
        "long": (10, 14 * 86400, None, None, None, None, None),
        "preempt": (1, None, None, None, "spot", 120, None),
        "smith": (100, None, None, None, None, None, ("smith",)),
        "cpu": (10, None, None, None, None, None, None),
    }
    assert [name for name, each in fleet.queues.items() if each.default] == ["gpu"]
    assert (fleet.queues["smith"].hosts, fleet.usage_half_life_seconds) == (("a5", "a6"), 2 * 86400)


@pytest.mark.parametrize(
    "rows",
    [
        ["four-hosts,0,60,a100,32"],
        ["much-memory,0,60,cpu,1,cpu,,,1000G"],
        ["filler,0,9000,a100,48,preempt", "owner,10,60,a100,16,smith,smith"],
    ],
)
def test_a_labs_work_starts_at_once_or_after_a_notice(simulate, rows):
    totals = json.loads(simulate(LAB, *rows).stdout)
    assert totals["started"] == len(rows)
    assert totals["maxWaitSeconds"] < 130


def test_a_hidden_partition_takes_nothing_from_the_others(simulate):
    conf = (
        "NodeName=n[1-4] CPUs=32\nNodeName=big1 CPUs=96\nPartitionName=upkeep Nodes=ALL Hidden=YES AllowQos=admins\n"
        "PartitionName=work Nodes=n[1-4] DefaultTime=1:00:00\nPartitionName=big Nodes=big1 DefaultTime=1:00:00"
    )
    fleet, left_out = imported(conf)
    assert {name: (q.default_run_seconds, q.projects, q.default) for name, q in fleet.queues.items()} == {
        "upkeep": (None, (), False),
        "work": (3600, None, False),
        "big": (3600, None, False),
    }
    assert "no partition is the default" in left_out
    assert json.loads(simulate(conf, "a,0,60,cpu32,1,work", "b,0,60,cpu96,1,big").stdout)["started"] == 2
    assert "queue upkeep is closed" in simulate(conf, "a,0,60,cpu32,1,upkeep").stderr


@pytest.mark.parametrize(
    ("settings", "projects", "is_told"),
    [
        ("AllowGroups=ALL AllowAccounts=ALL AllowQos=ALL Hidden=NO RootOnly=NO State=UP", None, False),
        ("AllowAccounts=Vision,speech", ("vision", "speech"), False),
        ("AllowAccounts=a Hidden=YES", ("a",), False),
        ("AllowAccounts=a DenyAccounts=a", ("a",), False),
        ("AllowAccounts=a AllowGroups=b", ("a",), True),
        ("AllowAccounts=a AllowQos=high", ("a",), True),
        ("AllowGroups=a,b DenyAccounts=b", ("a",), True),
        ("AllowQos=normal,high", None, True),
        ("DenyQos=low", None, True),
        ("AllocNodes=login1", None, True),
        *[
            (settings, (), True)
            for settings in (
                "Hidden=yes",
                "Hidden=YES AllowQos=normal",
                "RootOnly=YES AllowAccounts=a",
                "ReqResv=YES",
                "State=DOWN",
                "State=inactive",
                "State=DRAIN",
                "AllowQos=high",
                "DenyQos=normal",
                "DenyAccounts=guest",
                'AllowGroups="domain users"',
                "MaxTime=0",
                "MaxNodes=0",
            )
        ],
    ],
)
def test_a_partition_is_never_more_open_unless_that_is_told_first(settings, projects, is_told):
    found, left_out = queue(settings)
    assert (found.projects, left_out.startswith("Left out:\n- HIGH: partition p:")) == (projects, is_told)


def test_a_word_that_may_have_closed_a_partition_is_not_passed_over():
    assert "Hidden: 'Y' is neither YES nor NO" in run(f"{NODE}PartitionName=p Nodes=n Hidden=Y").stderr


@pytest.mark.parametrize(
    ("site", "settings", "defaults"),
    [
        ("DefMemPerCPU=100", "", Defaults(memory_per_core_mib=100)),
        ("DefMemPerCPU=100", "DefMemPerCPU=0", Defaults(memory_per_core_mib=100)),
        ("DefMemPerCPU=100", "DefMemPerNode=300", Defaults(memory_per_host_mib=300)),
        ("DefMemPerGPU=500\nDefCpuPerGPU=2", "DefMemPerCPU=9 DefCpuPerGPU=3", Defaults(3, memory_per_chip_mib=500)),
        ("SelectType=select/cons_tres", "", Defaults(memory_per_host_mib=ALL_MEMORY)),
        ("SelectType=select/cons_tres\nSelectTypeParameters=CR_Core", "", None),
        ("DefMemPerCPU=100", "Shared=EXCLUSIVE", Defaults(memory_per_host_mib=ALL_MEMORY)),
    ],
)
def test_a_job_that_names_no_size_gets_slurms_default(site, settings, defaults):
    assert queue(settings, site)[0].defaults == defaults


@pytest.mark.parametrize(
    ("mode", "low", "high", "tier", "words"),
    [
        ("REQUEUE", "", "", "spot", ""),
        ("REQUEUE", "PreemptMode=CANCEL", "", "spot", "partition p: PreemptMode=CANCEL"),
        ("REQUEUE", "PreemptMode=OFF", "", None, ""),
        ("OFF", "PreemptMode=REQUEUE", "", None, ""),
        ("SUSPEND,GANG", "", "", None, "HIGH: partition p: PreemptMode=SUSPEND"),
        ("REQUEUE", "PriorityTier=5", "", None, ""),
        ("REQUEUE", "", "Nodes=other", None, ""),
        ("REQUEUE", "", "RootOnly=YES", None, ""),
        ("REQUEUE", "DenyAccounts=guest", "AllowQos=owners", "spot", ""),
        ("REQUEUE", "", "\nPartitionName=equal Nodes=n PreemptMode=OFF", "spot", "p: being safe from equal"),
    ],
)
def test_a_partition_is_spot_only_if_another_could_end_its_jobs(mode, low, high, tier, words):
    site = f"PreemptType=preempt/partition_prio\nPreemptMode={mode}\nNodeName=other"
    found, left_out = queue(f"{low}\nPartitionName=high Nodes=n PriorityTier=5 {high}", site)
    assert found.tier == tier
    assert words in left_out


@pytest.mark.parametrize(("weight", "priorities"), [(1000, [10, 20, 30]), (10, [1, 1, 2])])
def test_a_job_factor_ranks_queues_only_if_it_outweighed_fair_share(weight, priorities):
    fleet, left_out = imported(
        f"PriorityWeightPartition={weight}\nPriorityWeightFairshare=100\n{NODE}PartitionName=DEFAULT Nodes=n\n"
        "PartitionName=a\nPartitionName=b PriorityJobFactor=9\nPartitionName=c PriorityTier=2"
    )
    assert [each.priority for each in fleet.queues.values()] == priorities
    assert ("PriorityJobFactor" in left_out) == (weight == 10)


def test_the_sites_times_reach_its_pools():
    site = "KillWait=60\nPreemptExemptTime=10\nPriorityDecayHalfLife=0\nSchedulerType=sched/builtin\n"
    fleet, _ = imported(f"{site}{NODE}PartitionName=p Nodes=n MaxCPUsPerNode=6")
    pool = fleet.pools["gpu"]
    assert (pool.notice_seconds, pool.min_run_seconds, pool.backfill) == (60, 600, False)
    assert fleet.usage_half_life_seconds > 50 * 365 * 86400
    assert fleet.queues["p"].max_cores_per_host == 6
