from pathlib import Path

import pytest
from click.testing import CliRunner

from sliceq.parsing.files import read_fleet_file
from sliceq_cli.main import cli

EXAMPLE = Path(__file__).parents[3] / "examples/slurm"
ALL = "\nPartitionName=p Nodes=ALL\n"


@pytest.fixture
def run(tmp_path):
    def run_(conf, *flags, **files):
        for name, text in {"slurm": conf, **files}.items():
            (tmp_path / f"{name}.conf").write_bytes(text.encode("latin-1"))
        given = [f"--{name}={tmp_path}/{name}.conf" for name in ("gres", "topology") if name in files]
        return CliRunner().invoke(cli, ["fleet", "import", f"{tmp_path}/slurm.conf", *given, *flags])

    return run_


@pytest.fixture
def imported(run, tmp_path):
    """The fleet as `fleet apply` reads them, and what was left out."""

    def imported_(*arguments, **files):
        result = run(*arguments, **files)
        assert result.exit_code == 0, result.output
        (tmp_path / "fleet.yaml").write_text(result.stdout)
        (fleet,) = read_fleet_file(tmp_path / "fleet.yaml").values()
        return fleet, result.stderr

    return imported_


def sizes(fleet):
    return {name: (pool.chips_per_host, " ".join(pool.hosts)) for name, pool in fleet.pools.items()}


@pytest.mark.parametrize(
    "conf",
    [
        "NodeName=n[1-2] CPUs=8",
        "nodename=n1,n2 PROCS=8 # caf\xe9",
        'NodeName = n[1-2]\tCPUs = "8"\r\n',
        "NodeName=n[1-\\\n2] \\  # more\n CPUs=8",
        "NodeName=default Sockets=2\nNodeName=DEFAULT CoresPerSocket=4\nNodeName=n[1-2]",
        "NodeName=n[1-2] CPUs=10 Sockets=2 CoresPerSocket=4",
        "NodeName=n[1-2] Boards=2 SocketsPerBoard=2 ThreadsPerCore=2",
        "NodeName=n[1-2] Features= CPUs=8\n#NodeName=n3\nNodeName=n4 State=FUTURE",
    ],
)
def test_each_spelling_means_the_same(imported, conf):
    assert sizes(imported(conf + ALL)[0]) == {"cpu": (8, "n1 n2")}


@pytest.mark.parametrize(
    ("time", "seconds"),
    [("90", 5400), ("1:01", 120), ("1:00:00", 3600), ("2-3", 183600), ("0-1:30", 5400), ("Infinite", None)],
)
def test_a_time_limit_is_read_as_slurm_reads_it(imported, time, seconds):
    assert imported(f"NodeName=n\nPartitionName=p Nodes=n MaxTime={time}")[0].queues["p"].max_run_seconds == seconds


def test_unlike_hosts_get_pools_of_their_own_and_split_gpus_none(imported):
    fleet, left_out = imported(
        "NodeName=a Gres=gpu:t4:1\nNodeName=b Gres=gpu:t4:2(S:0,1)\nNodeName=c Gres=gpu:t4,gpu:2080ti:2\n"
        "NodeName=d Gres=gpu:a100_1g.5gb:7\nNodeName=e CPUs=4\nNodeName=f CPUs=8" + ALL
    )
    assert sizes(fleet) == {
        "t4x1": (1, "a"),
        "t4x2": (2, "b"),
        "2080ti+t4": (3, "c"),
        "cpu4": (4, "e"),
        "cpu8": (8, "f"),
    }
    assert "c: the choice between 2080ti and t4" in left_out
    assert "d: GPUs split with MIG" in left_out


def test_a_gpu_with_a_tpus_name_does_not_count_half_chips(imported):
    assert list(imported("NodeName=a Gres=gpu:v4:2\nPartitionName=p Nodes=a")[0].pools) == ["v4-gpu"]


def test_gres_conf_cannot_change_a_count(imported):
    gres = "NodeName=a Name=gpu Type=t4 Count=4\nNodeName=b Name=gpu File=/dev/nvidia[2,3]"
    fleet, left_out = imported("NodeName=a,b Gres=gpu:2" + ALL, gres=gres)
    assert sizes(fleet) == {"gpu": (2, "a b")}
    assert "a: the 4 GPUs of gres.conf; slurm.conf says 2" in left_out
    assert "b: which device files" in left_out


@pytest.mark.parametrize(
    ("topology", "blocks", "words"),
    [
        ("BlockName=a Nodes=n1\nBlockName=b Nodes=n2\nBlockSizes=1,2", ["a", "b", None], "BlockSizes"),
        (
            "SwitchName=a Nodes=n1\nSwitchName=b Nodes=n[1-2]\nSwitchName=mid Switches=a\n"
            "SwitchName=top1 Switches=mid,b\nSwitchName=top2 Switches=mid,b",
            ["top1", "top1", None],
            "n1: the link to b",
        ),
    ],
)
def test_blocks_come_from_either_kind_of_topology(imported, topology, blocks, words):
    fleet, left_out = imported("NodeName=n[1-3]" + ALL, topology=topology)
    assert [(rack.hosts, rack.block) for rack in fleet.pools["cpu"].racks.values()] == [
        ((f"n{number}",), block) for number, block in enumerate(blocks, 1)
    ]
    assert words in left_out
    assert "n3: a rack and a block" in left_out


def test_a_settings_value_is_never_printed(run):
    result = run("AccountingStoragePass=hunter2\nNodeName=n" + ALL)
    assert "AccountingStoragePass" in result.stderr
    assert "hunter2" not in result.output


@pytest.mark.parametrize(
    ("conf", "files", "words"),
    [
        ("\nInclude gone.conf", {}, "line 2: there is no file"),
        ("include b.conf", {"b": "INCLUDE slurm.conf"}, "includes itself"),
        ("NodeName=n CPUs 4", {}, "'CPUs 4' is not Key=Value"),
        ('NodeName=n Reason="half', {}, "is not Key=Value"),
        ("NodeName=n CPUs=many", {}, "line 1: CPUs: 'many' is not a whole number"),
        ("NodeName=n[1-2]\nNodeName=n2", {}, "n2 is at"),
        ("NodeName=n[1-99999999]", {}, "past the limit"),
        ("NodeName=n\nPartitionName=q MaxTime=2d", {}, "line 2: MaxTime: '2d' is not a time"),
        ("NodeName=n\n  Gres=gpu:8", {}, "line 2: Gres: a line cannot start with this"),
        ("NodeName= CPUs=4", {}, "NodeName: is empty"),
        ("NodeName=n", {"gres": "NodeName=n Type=t4"}, "needs Name or AutoDetect"),
        ("NodeName=n", {"topology": "SwitchName=a"}, "needs Nodes or Switches"),
        ("ClusterName=x", {}, "no host can be carried over"),
        ("NodeName=n", {"topology": "SwitchName=a Switches=b\nSwitchName=b Switches=a Nodes=n"}, "below itself"),
        ("NodeName=n", {"topology": "SwitchName=a Switches=b"}, "no line defines b"),
    ],
)
def test_a_file_that_cannot_be_read_prints_no_fleet_and_names_the_cause(run, conf, files, words):
    result = run(conf + ALL, **files)
    assert (result.exit_code, result.stdout) == (1, "")
    assert words in result.stderr
