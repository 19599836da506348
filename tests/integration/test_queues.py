"""Cores, memory, parts of chips and queues, from the command line through real services."""

import json
import re
import uuid
from pathlib import Path

import httpx
import pytest
import yaml
from click.testing import CliRunner

from sliceq.api.queued_resources import queued_resource
from sliceq_cli.jobs.watch import event_line
from sliceq_cli.main import cli
from tests.support.processes import sliceq

EXAMPLE = (Path(__file__).parents[2] / "examples/lab-fleet.yaml").read_text()


class Lab:
    def __init__(self, system, folder):
        self.location, self._file = f"l{uuid.uuid4().hex[:6]}", folder / "fleet.yaml"
        self.client = system.client(self.location)
        self.env = {"SLICEQ_URL": system.url, "SLICEQ_PROJECT": "vision", "SLICEQ_LOCATION": self.location}
        assert self.apply(EXAMPLE).exit_code == 0

    def __call__(self, line):
        return CliRunner().invoke(cli, line.split(), env=self.env, catch_exceptions=False)

    def apply(self, text):
        self._file.write_text(text.replace("lab-a", self.location))
        return self(f"fleet apply {self._file}")

    def rows(self, line):
        result = self(line)
        assert result.exit_code == 0, result.output
        return [re.split(" {2,}", each.strip()) for each in result.stdout.splitlines()]


@pytest.fixture
def lab(system, tmp_path):
    return Lab(system, tmp_path)


def test_what_a_request_names_is_what_it_gets_and_what_each_command_shows(system, lab):
    lab("create big -t a100-1 --cores 18 --memory 300G --hosts a100-02 --qos urgent --wait")
    lab("create prep -t a100-0 --cores 32 --exclude a100-01 --exclude a100-[03-04] --wait")
    for id_ in ("one", "two"):
        lab(f"create {id_} -t a100-0.25 --queue DEBUG --wait")

    big = lab.rows("get big")
    assert ["big", "a100-02", "0", "18", "300 GiB"] in big
    assert all(row in big for row in (["Queue", "gpu"], ["Qos", "urgent"], ["Only on", "a100-02"], ["Cores", "18"]))
    assert ["two", "a100-01", "0.25 of chip 0", "4", "31.2 GiB"] in lab.rows("get two")
    assert [row[2:4] for row in lab.rows("list")[:3]] == [
        ["TYPE", "QUEUE"],
        ["a100-1", "gpu"],
        ["a100-0, 32 cores", "gpu"],
    ]
    assert [row[0] for row in lab.rows("list --queue Debug")] == ["ID", "one", "two"]
    assert "There is no queue debg now; there are: gpu, debug" in lab("list --queue debg").stderr
    assert "no queue" not in lab("list --queue PREEMPT").stderr
    assert [row[5:9] for row in lab.rows("host list")[:3]] == [
        ["HELD", "CORES", "MEMORY", "QUEUES"],
        ["1/8", "8/128", "62.5/1000G", "gpu,debug,preempt"],
        ["1/8", "50/128", "550/1000G", "gpu,preempt"],
    ]
    shown = [row[1:] for row in lab.rows("fleet show")]
    assert ["a100", "lease", "8", "128", "1,000 GiB to 2,000 GiB", "4", "48", "2", "46", "a100-[01-06]"] in shown
    assert ["debug", "50", "30m", "a100-01,rtx01", "all", "hosts up to 1; 2 running each"] in shown
    assert ["urgent", "10", "2h", "all", "each owner a100: 8"] in shown
    assert lab.rows("share --pool a100")[2][4] == "3.5"  # 32 cores with no chips count as 2

    held = json.loads(system.command("audit", "--json", "--location", lab.location).stdout)
    assert [(row["chips"], row["fraction"]) for row in held] == [([0], None), ([], None), ([0], 0.25), ([0], 0.25)]

    parent = f"{system.url}/v2/projects/vision/locations/{lab.location}"
    nodes = httpx.get(f"{parent}/nodes").json()["nodes"]
    assert sorted(node["acceleratorType"] for node in nodes) == ["a100-0", "a100-0.25", "a100-0.25", "a100-1"]
    asked = httpx.get(f"{parent}/queuedResources").json()["queuedResources"]
    assert asked[0]["resources"] == {"cores": 18, "memory": "300G"}


def test_bad_input_is_refused_by_name_and_changes_nothing(lab):
    before = lab.client.fleet().locations[lab.location]
    for old, new, words in [
        ("a100-01,rtx01", "a100-01,rtx09", "debug.hosts: host rtx09 is in no rack"),
        ("tier: spot", "default: yes", "gpu is the default already"),
    ]:
        assert words in lab.apply(EXAMPLE.replace(old, new)).stderr
    for flags, words in [
        ("-t a100-0.3", "--type: a100-0.3 is an unknown type; pool a100 divides a chip into 4 parts"),
        ("-t rtx-0.5", "--type: rtx-0.5 is an unknown type; pool rtx offers no parts"),
        ("-t a100-1 --memory 300", "--memory: '300' has no unit"),
        ("-t a100-1 --cores 999999", "--cores: must be less"),
        ("-t a100-1 --queue gpus", "--queue: queue 'gpus' is unknown"),
        ("-t a100-1 --qos long", "--qos: qos 'long' is unknown"),
        ("-t a100-1 --queue smith", "--queue: queue smith is only for smith"),
        ("-t a100-1 --queue debug --for 3d", "--for: queue debug allows at most 1800s"),
        ("-t a100-16 --queue debug", "--type: queue debug allows at most 1 host (maxHosts)"),
        ("-t a100-1 --hosts a100-09", f"--hosts: {lab.location} has no host a100-09"),
        ("-t a100-1 --exclude a100-[1", "--exclude: "),
    ]:
        for more in ("", "--dry-run"):
            result = lab(f"create a {flags} {more}")
            assert (result.exit_code, f"Error: {words}" in result.stderr) == (1, True), result.output
    assert (lab.client.fleet().locations[lab.location], list(lab.client.list())) == (before, [])

    result = lab("create a -t a100-1 --memory 1.5T")
    assert (result.exit_code, "needs 1,536 GiB of memory on a host" in result.stderr) == (1, True)


@pytest.mark.parametrize(
    ("waiting", "flag"),
    [("-t a100-8", "--queue"), ("-t a100-8", "--reserved"), ("-t a100-1 --hosts a100-01", "--any-host")],
)
def test_a_command_that_why_suggests_works_as_it_is_printed(lab, waiting, flag):
    fleet = yaml.safe_load(EXAMPLE)
    fleet["locations"]["lab-a"]["reservations"] = {"ours": {"project": "vision", "hosts": "a100-04"}}
    lab.apply(yaml.safe_dump(fleet))
    lab("create holder -t a100-16 --hosts a100-[01-02]")
    lab("create other -t a100-1")
    assert lab(f"create a {waiting}").stdout == "a is QUEUED\n"
    assert re.search(r"vision/holder +\S+ +(STARTING|RUNNING) ", lab("why a").stdout)
    (command,) = re.findall(f"sliceq (update \\S+ {flag}.*)", lab("why a").stdout)
    assert lab(command).exit_code == lab("wait a --timeout 10s").exit_code == 0


def test_an_update_moves_a_request_and_says_what_priority_cannot_do(lab):
    lab("create holder -t a100-32")
    lab("create early -t a100-32")
    lab("create late -t a100-32 -p speech")
    assert "only within a project" in lab("update late -p speech --priority 9").stderr
    assert "first in its tier" in lab("update late -p speech --first").stdout
    lab("release holder")
    assert lab("wait late -p speech --timeout 10s").exit_code == 0

    changed = lab("update early --type a100-1 --queue debug --qos urgent --cores 2 --memory 8G").stdout
    assert "queue debug, qos urgent, 2 cores, 8 GiB, limit 30m" in changed
    for flags, words in [("--queue none", "'none' is unknown"), ("--memory 3T", "3,072 GiB"), ("--memory 3", "unit")]:
        told = lab(f"update early {flags}").stderr
        assert (told.startswith(f"Error: {flags.split()[0]}: "), words in told) == (True, True), told

    updated = next(each for each in lab.client.watch("early", from_start=True) if each.type == "sliceq.updated.v1")
    assert str(event_line(updated)).endswith("a100-1, queue debug, qos urgent, 2 cores, 8 GiB")


def test_a_job_with_no_type_gets_a_chip_of_its_queue_or_else_only_the_cores_that_it_names(lab):
    lab.apply(EXAMPLE.replace("        racks:", "        driver: {kind: agent}\n        racks:"))
    assert "such as a100-1, rtx-1" in lab("submit a -- true").stderr
    assert lab("submit a --no-env --queue smith -p smith -- true").stderr == ""
    assert ["Type", "a100-1"] in lab.rows("get a -p smith")
    assert "it gets no chips" in lab("submit b --no-env --cores 4 -- true").stderr
    assert lab.rows("get b")[4:7] == [["Type", "a100-0"], ["Or", "rtx-0"], ["Cores", "4"]]

    alternatives = {"queue": "gpu", "alternatives": [{"pool": "rtx"}, {"queue": "debug", "after": "60s"}]}
    lab.client.create_from("c", {**queued_resource("a100-1"), "scheduling": alternatives})
    assert ["Or", "rtx-1, a100-1 in debug after 1m"] in lab.rows("get c")


def test_run_takes_work_with_no_chips(lab, tmp_path):
    script = tmp_path / "told.sh"
    script.write_text(f'echo "[$CUDA_VISIBLE_DEVICES] $SLICEQ_JOB_CORES $SLICEQ_HOST" > {tmp_path}/told')
    ran = sliceq(*f"run -t rtx-0 --cores 3 --queue debug -- sh {script}".split(), env=lab.env)
    assert (ran.returncode, (tmp_path / "told").read_text()) == (0, "[] 3 rtx01\n")


def test_a_drivers_program_is_told_the_cores_the_memory_and_the_part(system, lab):
    told = "$SLICEQ_CHIPS $SLICEQ_FRACTION $SLICEQ_CORES $SLICEQ_MEMORY_MIB $SLICEQ_QUEUE"
    driver = system.add_driver("sizes", f'echo "{told}" > {lab.location}')
    lab.apply(EXAMPLE.replace("partsPerChip: 4", f"driver: {json.dumps(driver)}\n        partsPerChip: 4"))
    assert lab("create a -t a100-0.5 --memory 2G --wait").exit_code == 0
    assert (system.folder / lab.location).read_text() == "0 0.5 8 2048 gpu\n"
