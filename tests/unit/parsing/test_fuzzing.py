"""A quick run of tests/fuzz, its caps, and the right answers to what it has found."""

import subprocess
import sys
from pathlib import Path

import pytest

from sliceq import SliceqError
from sliceq.parsing.host_ranges import compact
from sliceq_slurm.files import conf_lines
from sliceq_slurm.files.fleet import import_fleet
from tests.fuzz.hard import HARD
from tests.fuzz.targets import TARGETS

ROOT = Path(__file__).parents[3]
NODES = "NodeName=n[1-30] Gres=gpu:1 Features=a\nPartitionName=p Nodes=ALL\n"
MISBEHAVING = """
import re
from sliceq import SliceqError
from tests.fuzz.caps import Caps, run_capped
def refuse(): raise SliceqError("no")
ways = [lambda: re.match("(a+)+$", "a" * 99 + "b"), lambda: "a" * 2**28, lambda: int("x"), refuse, int]
tally = run_capped(lambda way: way(), ways.__getitem__, len(ways), Caps(seconds=1, mebibytes=64))
print(tally.values, tally.refusals, *tally.failures.values(), sep="\\n")
"""


def python(*arguments):
    """The fuzzer forks, which a process with threads must not."""
    return subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True, check=False)


def test_any_input_gives_a_value_or_a_clear_error():
    result = python("-m", "tests.fuzz", "--quick")
    assert result.returncode == 0, result.stdout + result.stderr
    assert len(result.stdout.splitlines()) == len(TARGETS)
    assert " 0 values" not in result.stdout


def test_the_caps_end_a_hang_and_a_blow_up_and_the_run_goes_on():
    values, refusals, hang, blow_up, crash = python("-c", MISBEHAVING).stdout.splitlines()
    assert (values, refusals, hang, blow_up) == ("1", "1", "past the cap of 1 s", "past the cap of 64 MiB")
    assert crash.startswith("ValueError")


@pytest.mark.parametrize("name", TARGETS)
def test_the_fuzzer_starts_from_inputs_that_are_taken(name):
    for sample in TARGETS[name].samples:
        TARGETS[name].parse(sample)


@pytest.mark.parametrize(
    ("name", "hard", "message"),
    [
        ("fleet-hosts", "a product of ranges", "is not a host .up to 253"),
        ("slurm-host-list", "a product of ranges", "Invalid hostlist"),
        ("slurm-host-list", "many long names", "Invalid hostlist"),
        ("sbatch", "a name many times", "--job-name is past the limit of 1024 characters"),
        ("sbatch", "a limit past any date", "Invalid --time"),
        ("sbatch", "a beginning past any date", "Invalid --begin"),
        ("srun", "billions of tasks", "3333333333 tasks on a node are past the limit of 1024"),
        ("slurm.conf", "a long name, included often", "line 1: ClusterName: is past the limit of 1024 characters"),
        ("sacctmgr", "a chain of accounts", "past the limit of 8 accounts above it"),
        ("sacctmgr", "many QOS", "past the limit of 256"),
        ("sacctmgr", "many QOS for many users", "past the limit of 2,097,152 settings"),
        ("sacct", "many columns of free text", "past the limit of 256 columns"),
    ],
)
def test_an_input_past_a_limit_is_told_which(name, hard, message):
    with pytest.raises(SliceqError, match=message):
        TARGETS[name].parse(HARD[name][hard]())


def test_a_byte_that_is_not_utf_8_has_its_place_in_a_constraint():
    with pytest.raises(SliceqError, match=r"at position 8: .* write it in ASCII"):
        TARGETS["constraint"].parse("in,rack\udcff")


@pytest.mark.parametrize(
    ("hosts", "text"),
    [
        ("n10 n9 n9 n8 login n011 n012", "login,n[8-10,011-012]"),
        ("r2n2 r1n1 r1n2 r2n1 r3n1 g1-ib g2-ib", "g[1-2]-ib,r[1-2]n[1-2],r3n1"),
        (f"n{'9' * 200}1 n{'9' * 200}2", f"n{'9' * 200}1,n{'9' * 200}2"),
    ],
)
def test_hosts_are_folded_into_a_list_that_reads_back(hosts, text):
    assert compact(hosts.split()) == text


@pytest.mark.parametrize(
    "more",
    [
        "DownNodes=d[1-600]\n" * 2,
        "".join(f"PartitionName=p{n} Nodes=ALL\n" for n in range(40)),
        "".join(f"NodeSet=s{n} Feature=a\n" for n in range(40)),
        "NodeSet=s Nodes=ALL\nPartitionName=q Nodes=" + "s," * 40,
        "NodeName=m[1-30] Features=" + "f," * 40,
        f"PartitionName=DEFAULT AllowGroups={'g,' * 400}\nPartitionName=a\nPartitionName=b\nPartitionName=c",
        "\fNodeName=n[1-30] Name=gpu File=/dev/nvidia[1-40]",
        "\f" + "Name=gpu\n" * 40,
        "\f\f" + "".join(f"SwitchName=s{n} Switches=s{n + 1}\n" for n in range(50)) + "SwitchName=s50 Nodes=n1",
    ],
    ids=lambda text: text.strip()[:30],
)
def test_whatever_multiplies_a_configuration_counts_towards_its_limit(monkeypatch, more):
    TARGETS["slurm.conf"].parse(NODES + more)
    monkeypatch.setattr(conf_lines, "MOST_FACTS", 1000)
    TARGETS["slurm.conf"].parse(NODES)
    with pytest.raises(SliceqError, match=r"line \d+: .* past the limit of 1,000 settings"):
        TARGETS["slurm.conf"].parse(NODES + more)


def test_includes_are_limited_in_depth_and_in_size(tmp_path):
    for number in range(70):
        (tmp_path / str(number)).write_text(f"Include {number + 1}")
    with pytest.raises(SliceqError, match="past the limit of 64 files that include one another"):
        import_fleet(tmp_path / "0", None, None, None)
    with pytest.raises(SliceqError, match="with all that it includes, it is past the limit of 8388608 bytes"):
        TARGETS["slurm.conf"].parse("Include more.conf\n" * 9 + "\f\f\f#" + "x" * 2**20)
