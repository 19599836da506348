"""Each release's Python client and command line, against today's status."""

import json
import os
import re
import subprocess
from pathlib import Path

import httpx
import pytest

from tests.support.builders import location, pool
from tests.support.processes import eventually, sliceq

pytestmark = pytest.mark.timeout(600)


@pytest.fixture
def today(system):
    """Today's client of a new location, where h1 is DOWN with a cause and has lost its work."""
    pools = {"gpu": pool(), "tpu": pool(racks={"r1": {"hosts": "t1"}}, driver=system.add_driver("idle", "true"))}
    shares = {
        "projects": {"vision": {"quota": {"gpu": 64}}},
        "reservations": {"r": {"project": "vision", "hosts": "t1"}},
    }
    client = system.add_location(location(pools, **shares))
    lost = client.create("lost", "gpu-8")
    assert lost.hosts == ["h1"]
    down = {"location": client.location, "host": "h1", "state": "DOWN", "reason": "memory", "cause": "ECC"}
    assert client.submit({"setHost": down})["cause"] == "ECC"
    assert httpx.get(f"{system.url}/sliceq/v1/{lost.name}").json()["cause"] == "ECC"
    return client


@pytest.fixture
def variables(system, today):
    return {"SLICEQ_URL": system.url, "SLICEQ_PROJECT": today.project, "SLICEQ_LOCATION": today.location}


@pytest.fixture
def released(release, variables):
    def command(words, *more, status=0):
        result = sliceq(*words.split(), *more, env={**variables, "COLUMNS": "200"}, program=release.sliceq)
        assert (result.returncode, "Traceback" in result.stderr) == (status, False), result.stderr
        return result.stdout if status == 0 else result.stderr

    return command


def line_with(word, text):
    (line,) = (line for line in text.splitlines() if word in line.split())
    return line


def test_a_program_written_against_the_release_still_works(release, variables, today):
    program = [release.python, "-P", Path(__file__).with_name("client_program.py")]
    result = subprocess.run(program, env={**os.environ, **variables}, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    assert today.get("first").state == "SUSPENDED"


def test_the_released_commands_ask_explain_and_give_back(released, today):
    assert "HOST_LOST" in released("get lost")
    assert "HOST_LOST" in released("wait lost", status=1)
    assert json.loads(released("why lost --json"))["state"] == "SUSPENDED"
    assert "ACTIVE" in released("create first --type gpu-24 --for 1h --same-rack --heartbeat-timeout 1h --wait")
    assert "CAPACITY" in released("create second --type gpu-8 --dry-run")
    assert json.loads(released("create second --type gpu-8 --json"))["state"] == "WAITING_FOR_RESOURCES"
    assert {"CAPACITY", "DOWN", "BUSY"} <= set(re.findall("[A-Z]+", released("why second")))
    assert "second" in line_with("CAPACITY", released("why"))
    assert "WAITING" in line_with("second", released("list"))
    released("wait second --timeout 0.1s", status=3)
    assert "ACTIVE" in released("renew first")
    assert "ACTIVE" in released("reset first")
    assert "force" in released("delete first", status=1)
    assert "SUSPENDED" in released("release first")
    assert "ACTIVE" in released("wait second")
    released("delete second --force")
    assert [each.name for each in today.list()] == [today.full_name("lost"), today.full_name("first")]


def test_the_released_run_gets_chips_and_gives_them_back(released, today):
    assert released("run --id job --type gpu-16 -- sh -c", "echo $SLICEQ_HOSTS").strip() == "h2,h3"
    assert today.wait("job", "SUSPENDED", timeout=60).reason == "RELEASED"


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_the_released_watch_passes_over_what_is_new(release, variables, today, tmp_path, flags):
    output = tmp_path / "output"
    with output.open("w") as file:
        command = [release.sliceq, "watch", "--from-start", *flags]
        of_all_projects = {**os.environ, **variables, "SLICEQ_PROJECT": ""}  # so with the events of hosts
        watch = subprocess.Popen(command, env=of_all_projects, stdout=file, stderr=file)
    try:
        today.create("the-last", "gpu-8")
        eventually(lambda: "the-last" in output.read_text() or watch.poll() is not None)
        assert watch.poll() is None, output.read_text()
    finally:
        watch.kill()
        watch.wait()
    assert "HOST_LOST" in output.read_text()
    assert "memory" in output.read_text()


def test_applying_what_the_released_fleet_show_prints_changes_nothing(released, today, tmp_path):
    before = today.fleet().locations[today.location], today.hosts()
    assert "command" in line_with("t1", released("fleet show").partition("\n\n")[0])
    (tmp_path / "fleet.json").write_text(released("fleet show --json"))
    assert "No difference." in released("fleet apply --dry-run", tmp_path / "fleet.json")
    assert "No difference." in released("fleet apply", tmp_path / "fleet.json")
    assert (today.fleet().locations[today.location], today.hosts()) == before


def test_the_released_host_commands_read_and_change_a_host_that_has_a_cause(released, today):
    assert re.search("DOWN.*memory", line_with("h1", released("host list")))
    released("host resume h1")
    released("host drain h2 --reason fans")
    released("host down h3")
    shown = [(host.state, host.reason, host.cause) for host in today.hosts() if host.host in ("h1", "h2", "h3")]
    assert shown == [("UP", None, None), ("DRAINING", "fans", None), ("DOWN", None, None)]
