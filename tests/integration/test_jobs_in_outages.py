"""A part of sliceq is killed in the middle of a job, and started again."""

import pytest

from sliceq import Client
from tests.support.hosts import Hosts, fleet_with_agents
from tests.support.processes import eventually, is_gone, is_ready
from tests.support.up import Up


@pytest.fixture(scope="module")
def up(tmp_path_factory):
    with Up(tmp_path_factory.mktemp("up"), {"lab": fleet_with_agents(["h1"])}, "--allow-unauthenticated") as running:
        yield running


@pytest.fixture(scope="module")
def hosts(up, tmp_path_factory):
    client = Client(up.url, project="vision", location="lab", retry_seconds=120)
    with Hosts(client, up.url, tmp_path_factory.mktemp("hosts")) as running:
        yield running


@pytest.mark.parametrize("part", ["agent", "status", "provisioner", "kafka.Kafka"])
def test_a_job_runs_once_to_its_end_and_its_exit_code_and_log_arrive(up, hosts, part):
    """One job ends while the part is away, and the other after its return."""
    names = [f"{part}-during", f"{part}-after"]
    for name in names:
        wait = f"until [ -e {name}.go ]; do sleep 0.05; done"
        hosts.sh(name, f"echo $$ >> {name}.runs; echo before; {wait}; echo after; exit 5")
        hosts.client.wait(name, timeout=60)
    (pid,) = hosts.lines(f"{names[0]}.runs")

    if part == "agent":
        hosts.kill("h1")
    else:
        up.child(part).kill()
    (hosts.folder / f"{names[0]}.go").touch()
    eventually(lambda: is_gone(int(pid)))
    if part == "agent":
        hosts.start("h1")
    assert hosts.outcome(names[0]) == ("FAILED", 5)

    eventually(lambda: is_ready(up.url))
    assert hosts.client.get(names[1]).state == "ACTIVE"
    (hosts.folder / f"{names[1]}.go").touch()
    for name in names:
        assert hosts.outcome(name) == ("FAILED", 5)
        assert (hosts.log(name), len(hosts.lines(f"{name}.runs"))) == ("before\nafter\n", 1)
