"""Cores, memory, parts and queues, as people type them."""

from pathlib import Path

import msgspec
import pytest

from sliceq import SliceqError
from sliceq.api.fleets import fleets_json
from sliceq.parsing.files import read_fleet_file
from sliceq_cli.fleet.changes import fleet_changes

EXAMPLE = (Path(__file__).parents[3] / "examples/lab-fleet.yaml").read_text()
SMITH, DEBUG = "projects: [smith]", 'hosts: "a100-01,rtx01"'


@pytest.fixture
def read(tmp_path):
    def read_(old=SMITH, new=SMITH):
        assert EXAMPLE.count(old) == 1
        (tmp_path / "fleet.yaml").write_text(EXAMPLE.replace(old, new))
        return read_fleet_file(tmp_path / "fleet.yaml")

    return read_


@pytest.mark.parametrize(
    ("typed", "gib"),
    [
        *((each, 1000) for each in ("1000G", '"1000 GB"', "1000 gb", "1000Gi", "1000\xa0GiB", "1024000M")),
        ("1tb", 1024),
        ("1.5TiB", 1536),
        (".5T", 512),
    ],
)
def test_a_size_counts_in_powers_of_1024_however_it_is_spelt(read, typed, gib):
    assert read("1000G", typed)["lab-a"].pools["a100"].memory_per_host_mib == gib * 1024


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (SMITH, "projects: smith"),
        (SMITH, "Projects: smith, smith"),
        ("default: true", "Default: yes"),
        ("default: true", "default: ON"),
        ("tier: spot", "tier: Spot"),
        ("    qos:", "    QoS:"),
        ("partsPerChip: 4", "parts_per_chip: '4'"),
        (DEBUG, "hosts: a100-01, rtx01"),
        (DEBUG, "hosts: a100-01 rtx01"),
        (DEBUG, "hosts: [a100-01, rtx01]"),
    ],
)
def test_another_spelling_means_the_same(read, old, new):
    assert read(old, new) == read()


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("1000G", "1000", "a100.memoryPerHost: '1000' has no unit"),
        ("1000G", "1,5T", "'1,5T' is not a size"),
        ("1000G", "all", "must be a size here"),
        ("memory: 2000G", "memory: 2000", "r2.memory: '2000' has no unit"),
        ("coresPerHost: 128", "cores: 128", "did you mean 'coresPerHost'"),
        ("partsPerChip: 4", "partsPerChip: 0.25", "partsPerChip: must be a whole number"),
        ("tier: spot", "default: true", "preempt.default: gpu is the default already"),
        (DEBUG, "hosts: a100-07", "debug.hosts: host a100-07 is in no rack"),
        (DEBUG, "hosts: ALL", "debug.hosts: ALL is not a host; leave this out"),
        (DEBUG, "hosts: []", "debug.hosts: names no host"),
        (SMITH, "projects: ALL", "smith.projects: ALL is not a project; leave this out"),
        (SMITH, 'projects: "*"', "smith.projects: * is not a project; leave this out"),
        (SMITH, "Projects:", "smith.projects: is empty; write []"),
    ],
)
def test_what_is_wrong_or_could_mean_two_things_is_refused_by_name(read, old, new, words):
    with pytest.raises(SliceqError) as refused:
        read(old, new)
    assert words in str(refused.value)


def test_the_fleet_as_the_api_shows_it_reads_back_the_same(read):
    assert read(EXAMPLE, msgspec.json.encode({"locations": fleets_json(read())}).decode()) == read()


@pytest.mark.parametrize(
    ("old", "new", "lines"),
    [
        (SMITH, "projects: [smith, p1, p2]", ["queues.smith.projects: add p1,p2"]),
        (SMITH, "", ["queues.smith.projects: smith -> unset (all)"]),
        ("tier: spot", "tier: spot\n        projects: []", ["queues.preempt.projects: unset (all) -> none"]),
        (DEBUG, "", ["queues.debug.hosts: a100-01,rtx01 -> unset (all)"]),
        (DEBUG, "hosts: a100-[01-04]", ["queues.debug.hosts: add a100-[02-04], remove rtx01"]),
        ("    qos:", "      new: {hosts: rtx01}\n    qos:", ["queues.new: add", "queues.new.hosts: add rtx01"]),
        ("1000G", "1.5T", ['pools.a100.memoryPerHost: "1000G" -> "1536G"']),
    ],
)
def test_a_change_is_told_in_the_files_own_terms(read, old, new, lines):
    assert fleet_changes(fleets_json(read()), read(old, new)) == [f"lab-a.{line}" for line in lines]
