"""Logs stay in reach, with real services and a real agent."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.hosts import Hosts, fleet_with_agents
from tests.support.processes import SLICEQ, eventually
from tests.support.system import SERVICES, System

LINES = 20_000


def test_logs_f_loses_and_repeats_nothing_through_restarts_of_status(kafka, tmp_path):
    with System(kafka, tmp_path) as system:
        system.start(*SERVICES)
        client = system.add_location(fleet_with_agents(["h1"]))
        with Hosts(client, system.url, tmp_path) as hosts, ThreadPoolExecutor(1) as reader:
            count = f"for n in $(seq {LINES}); do echo $n; [ -e go ] || sleep 0.01; done"
            hosts.sh(
                "count", f"echo attempt; {count}; [ -e again ] || {{ touch again; exit 1; }}", retries=1, output="out"
            )
            place = ["--url", system.url, "--project", "vision", "--location", client.location]
            with (shown := tmp_path / "shown").open("wb") as output:
                command = subprocess.Popen([SLICEQ, "logs", "-f", "count", *place], stdout=output)
            try:
                followed = reader.submit(hosts.log, "count", follow=True)
                for stop in ("terminate", "kill"):
                    size = shown.stat().st_size
                    eventually(lambda size=size: shown.stat().st_size > size + 100)
                    getattr(system.workers["status"].process, stop)()
                    system.workers["status"].await_end()
                    system.start("status")
                (tmp_path / "go").touch()
                assert command.wait(120) == 0
            finally:
                command.kill()
            once = "attempt\n" + "".join(f"{n}\n" for n in range(1, LINES + 1))
            assert shown.read_text() == followed.result() == 2 * once


@pytest.mark.parametrize("others", [["other"], []], ids=["by its former name", "as the only machine"])
def test_old_logs_are_found_after_the_machine_has_got_another_name(system, tmp_path, others):
    client = system.add_location(fleet_with_agents(["before"]))
    with Hosts(client, system.url, tmp_path) as hosts:
        hosts.sh("old", "echo kept")
        assert hosts.outcome("old") == ("SUCCEEDED", 0)
    (tmp_path / "before").rename(tmp_path / "after")
    if not others:
        (tmp_path / "after/names").unlink()
    client.apply_fleet({"locations": {client.location: fleet_with_agents([*others, "after"])}})
    with Hosts(client, system.url, tmp_path) as hosts:
        assert hosts.log("old") == "kept\n"


def test_they_are_found_before_the_fleet_has_that_name(system, tmp_path):
    client = system.add_location(fleet_with_agents(["before"], silence=4))
    with Hosts(client, system.url, tmp_path) as hosts:
        hosts.sh("old", "echo kept")
        assert hosts.outcome("old") == ("SUCCEEDED", 0)
        hosts.kill("before")
        del hosts.agents["before"]
        (tmp_path / "before").rename(tmp_path / "after")
        hosts.start("after")
        eventually(lambda: hosts.state("before") == ("DOWN", "AGENT_SILENT"))
        assert hosts.log("old") == "kept\n"
