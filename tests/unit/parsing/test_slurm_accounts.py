"""`fleet import --accounts`: projects, limits and qos from `sacctmgr dump`."""

import pytest

from sliceq.model.fleet import Group, OwnerLimits
from tests.support.slurm_import import imported, run

SITE = """
ClusterName=Lab
AccountingStorageEnforce=limits,qos
PriorityWeightQOS=10
PreemptType=preempt/qos
PreemptMode=REQUEUE
NodeName=a Gres=gpu:a100:8
NodeName=t Gres=gpu:t4:2
NodeName=c CPUs=64
PartitionName=p Nodes=ALL Default=YES
"""
DUMP = """
QOS - 'low':Description='may be ended: save often':GraceTime=90:PreemptMode='requeue'
QOS - 'high':Description='':MaxTRESPerJob=node=2:MaxWallDurationPerJob=60:Priority=50:MaxJobsPU=3:Preempt='low'
QOS - 'short':MaxWallDurationPerJob=30:MaxSubmitJobsPU=5:MaxTRESPerUser=gres/gpu=4,gres/gpu:a100=2
Cluster - 'lab':Fairshare=1:MaxSubmitJobs=100:QOS='low,normal'
Parent - 'root'
User - 'root':DefaultAccount='root':AdminLevel='Administrator':Fairshare=1
Account - 'science':Description='o'neil's #1 lab':Fairshare=30:GrpTRES=cpu=1K,gres/gpu:a100=6:MaxJobs=9
Account - 'guest':Fairshare=0:QOS='-low'
Parent - 'science'
User - 'dean':Fairshare=4
Account - 'vision':Fairshare=2:GrpTRES=gres/gpu:t4=1:MaxJobs=4:QOS='+high'
Account - 'speech':Fairshare=2147483647
Parent - 'vision'
User - 'ann':Fairshare=2147483647
Parent - 'speech'
User - 'bob':Fairshare=1:GrpTRES=gres/gpu:a100=2
User - 'cy':Fairshare=2:GrpTRES=gres/gpu:a100=2
"""
ONE = "Cluster - lab\nAccount - a{}\nParent - a\nUser - u{}\nUser - v"


def test_the_tree_becomes_groups_and_projects_with_their_weights_and_limits():
    fleet, _ = imported(SITE, accounts=DUMP)
    assert fleet.groups == {"science": Group(30, {"cpu": 1024, "a100": 6})}
    assert {name: (p.group, p.weight, p.quota, p.per_owner) for name, p in fleet.projects.items()} == {
        "science": ("science", 4, {}, OwnerLimits({}, 9, 100)),
        "guest": (None, 0.001, {}, OwnerLimits({}, None, 100)),
        "vision": ("science", 2, {"t4": 1}, OwnerLimits({}, 4, 100)),
        "speech": ("science", 3, {}, OwnerLimits({"a100": 2}, 9, 100)),
    }
    vision, speech = fleet.projects["vision"], fleet.projects["speech"]
    assert (vision.spot_quota, vision.owners_only) == ({"t4": 1}, True)
    assert (vision.share_between_owners, speech.share_between_owners) == (False, True)


def test_each_qos_has_its_limits_and_is_only_for_those_who_had_it():
    fleet, left_out = imported(SITE, accounts=DUMP)
    assert {name: (q.projects, q.default, q.tier, q.notice_seconds) for name, q in fleet.qos.items()} == {
        "normal": (None, True, None, None),
        "low": (("science", "vision", "speech"), False, "spot", 90),
        "high": (("vision",), False, None, None),
        "short": ((), False, None, None),
    }
    high = fleet.qos["high"]
    assert (high.priority, high.max_hosts, high.max_run_seconds, high.per_owner.running) == (50, 2, 3600, 3)
    assert "qos low: being safe from" in left_out
    assert "this dump lacks" not in left_out


def test_a_partitions_qos_limits_its_queue():
    queue = imported(SITE + "PartitionName=q Nodes=a,t MaxTime=60 QOS=Short", accounts=DUMP)[0].queues["q"]
    assert (queue.max_run_seconds, queue.per_owner) == (1800, OwnerLimits({"a100": 2, "t4": 4}, None, 5))


@pytest.mark.parametrize(
    ("settings", "projects"),
    [
        ("AllowAccounts=science", ("science", "vision", "speech")),
        ("AllowAccounts=gone", ()),
        ("AllowGroups=science,wheel", ("science",)),
        ("DenyAccounts=science", ("guest",)),
        ("AllowQos=high Hidden=YES", ("vision",)),
        ("AllowQos=normal", None),
        ("AllowQos=normal Hidden=YES", ()),
        ("AllowAccounts=guest AllowQos=low", ()),
        ("DenyQos=normal", ("science", "vision", "speech")),
    ],
)
def test_who_may_use_a_partition_follows_the_tree(settings, projects):
    assert imported(f"{SITE}PartitionName=q Nodes=a {settings}", accounts=DUMP)[0].queues["q"].projects == projects


def test_an_older_dump_only_names_its_qos_and_says_what_is_missing():
    dump = "Cluster - lab:QOS=normal,long:DefaultQOS=long\nAccount - a\nAccount - b\nAccount - c:QOS=normal"
    fleet, left_out = imported(SITE, accounts=dump)
    assert {name: (q.default, q.projects) for name, q in fleet.qos.items()} == {
        "long": (True, ("a", "b")),
        "normal": (False, None),
    }
    assert "HIGH: qos long, normal: its limits" in left_out
    assert "HIGH: account c: a default qos" in left_out


@pytest.mark.parametrize(
    ("own", "words"),
    [
        (":QOS+=high", "a qos that the account lacks"),
        (":QOS=other", "being kept from a qos"),
        (":MaxJobs=0", "limits of their own"),
        (":Partition='p'", "being kept to some partitions"),
        (":GrpTRESMins=cpu=100", "GrpTRESMins; there are no budgets"),
    ],
)
def test_what_holds_for_one_user_alone_is_not_given_to_the_project_and_is_told(own, words):
    fleet, left_out = imported(SITE, accounts=ONE.format("", own))
    assert (list(fleet.qos), fleet.projects["a"].per_owner) == (["normal"], None)
    assert f"HIGH: user u (a): {words}" in left_out


@pytest.mark.parametrize("ban", [":MaxJobs=0", ":MaxSubmitJobs=0", ":GrpJobs=0", ":GrpSubmitJobs=0", ":GrpTRES=cpu=0"])
def test_an_account_that_may_run_nothing_gets_no_chips(ban):
    project = imported(SITE, accounts=ONE.format(ban, ""))[0].projects["a"]
    assert (project.spot_quota or project.per_owner.chips) == {"a100": 0, "t4": 0, "cpu": 0}


def test_other_projects_are_let_in_only_where_slurm_did():
    assert "*" not in imported(SITE, accounts=DUMP)[0].projects
    assert "*" in imported(SITE.replace("limits,qos", "none"), accounts=DUMP)[0].projects


@pytest.mark.parametrize(
    "line",
    [
        "Account - 'a':Description='caf\xe9':Fairshare=5:MaxJobs=2",
        'account-"A" : FairShare = 5 : MaxJobs=2:  # a note\r',
        "Account - a:Description=two words/parts:Shares=5:MaxWall=1-00:00:00:MaxJobs='2':GrpTRES=cpu=-1",
        "Account - a:MaxTRESPerJob=node:2:Fairshare=5:MaxJobs=2",
    ],
)
def test_each_spelling_means_the_same(line):
    project = imported(SITE, accounts=f"\xef\xbb\xbfCluster - lab\n{line}")[0].projects["a"]
    assert (project.weight, project.per_owner.running, project.quota) == (5, 2, {})


@pytest.mark.parametrize(
    ("dump", "words"),
    [
        ("# nothing", "there is no Cluster line"),
        ("Cluster|Account|User", "line 1: 'Cluster|Account|User' is not a line of `sacctmgr dump`"),
        ("Account - a", "comes before the Cluster line"),
        ("Cluster - other", "this is 'other', but ClusterName is 'lab'"),
        ("Cluster - lab\nCluster - lab", "line 2: Cluster: is the second cluster"),
        ("Cluster - lab\nParent - a", "no earlier line has the account 'a'"),
        ("Cluster - lab\nAccount - a\nAccount - A", "line 3: Account: a is at"),
        ("Cluster - lab\nAccount - 'a b'", "'a b' cannot be the name of a project"),
        ("Cluster - lab\nAccount - 'a", "has a quote that does not end"),
        ("Cluster - lab\nAccount - a:Fairshare", "'Fairshare' is not Key=Value"),
        ("Cluster - lab\nAccount - a:Fairshare=half", "line 2: Fairshare: 'half' is not a whole number"),
        ("Cluster - lab\nAccount - a:GrpTRES=gpu", "'gpu' is not a limit such as"),
    ],
)
def test_a_dump_that_cannot_be_read_prints_no_fleet_and_names_the_cause(dump, words):
    result = run(SITE, accounts=dump)
    assert (result.exit_code, result.stdout) == (1, "")
    assert words in result.stderr


def test_those_who_lose_a_default_among_several_accounts_are_named():
    assert "DefaultAccount" not in run(SITE, accounts=DUMP).stderr
    assert "HIGH: DefaultAccount of ann; " in run(SITE, accounts=f"{DUMP}User - 'ann':DefaultAccount='vision'").stderr


@pytest.mark.parametrize("weight", [10**9, 2**32 - 1])
def test_a_weight_may_be_as_large_as_slurm_allows(weight):
    fleet, _ = imported(SITE.replace("PriorityWeightQOS=10", f"PriorityWeightQOS={weight}"), accounts=DUMP)
    assert fleet.qos["high"].priority == 50
