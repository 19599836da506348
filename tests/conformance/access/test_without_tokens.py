"""A system that ran jobs with no tokens is restarted without --allow-unauthenticated, as an upgrade does."""

import time

import pytest

from sliceq import Refused
from tests.support.builders import location
from tests.support.hosts import Hosts, fleet_with_agents
from tests.support.processes import eventually
from tests.support.system import SERVICES, System

SILENCE = 6


def test_it_keeps_its_jobs_and_its_hosts_and_starts_nothing_until_it_is_put_right(kafka, tmp_path):
    with System(kafka, tmp_path) as system:
        system.start(*SERVICES)
        fleet = fleet_with_agents(["h1"], silence=SILENCE)
        client = system.add_location(fleet)
        with Hosts(client, system.url, tmp_path) as hosts:
            hosts.sh("runs", "echo started > runs; until [ -e go ]; do sleep 0.05; done")
            client.wait("runs", timeout=60)
            hosts.kill("h1")
            hosts.sh("placed", "touch placed")
            hosts.sh("waits", "touch waits")

            system.kill("status")
            system.start("status", status_flags=())
            hosts.start("h1")
            eventually(lambda: hosts.state("h1") == ("DRAINING", "NO_TOKENS"))
            for refused in (
                lambda: hosts.sh("new", "true"),
                lambda: client.create("chips", "gpu-1"),
                lambda: client.dry_run("chips", "gpu-1"),
                lambda: client.apply_fleet({"locations": {"a": location(), "b": fleet}}),
            ):
                with pytest.raises(Refused, match=r"pool gpu has agents.*--tokens FILE.*--allow-unauthenticated"):
                    refused()
            assert system.add_location(location()).create("lease", "gpu-1").state == "ACTIVE"
            time.sleep(SILENCE + 1)
            assert hosts.state("h1") == ("DRAINING", "NO_TOKENS")
            assert client.exec("runs", ["cat", "runs"]).stdout == b"started\n"  # as its own `srun` would
            (tmp_path / "go").touch()
            assert (hosts.outcome("runs"), client.get("runs").attempt) == (("SUCCEEDED", 0), 1)
            assert [client.get(name).state for name in ("placed", "waits")] == ["PROVISIONING", "WAITING_FOR_RESOURCES"]
            assert not (tmp_path / "placed").exists()

            system.kill("status")
            system.start("status")
            assert hosts.outcome("placed") == hosts.outcome("waits") == ("SUCCEEDED", 0)
