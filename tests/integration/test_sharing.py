"""Sharing through a running system, as the client and the command line show it."""

import json
import re
from datetime import UTC, datetime, timedelta

import httpx
import pytest
from click.testing import CliRunner

from sliceq import Refused
from sliceq.model.errors import Code
from sliceq_cli.main import cli
from tests.integration.test_cli import User
from tests.support.builders import location, pool
from tests.support.processes import SLICEQ, sliceq


def window(hosts, start, until):
    times = [(datetime.now(UTC) + timedelta(hours=hours)).isoformat() for hours in (start, until)]
    return {"hosts": hosts, "from": times[0], "until": times[1]}


def test_views_say_what_a_request_got_and_on_what_terms(system):
    pools = {"gpu": pool(1, defaultRunSeconds=600), "old": pool(racks={"r2": {"hosts": "o[1-2]"}})}
    client = system.add_location(location(pools, projects={"vision": {"quota": {"gpu": 0}}}))
    borrower = client.create("a", "gpu-8", borrow=True)
    assert (borrower.tier, borrower.borrowing, borrower.max_run_duration) == ("on-demand", True, "600s")
    assert client.update("a", extend=60).max_run_duration == "660s"
    assert (borrower.checkpoint_time, client.checkpoint("a").checkpoint_time > borrower.create_time) == (None, True)
    either = client.create("b", "gpu-8", alternatives=["old-16"], paused=True)
    assert (either.paused, either.accelerator_type) == (True, None)
    assert client.update("b", paused=False).accelerator_type == "old-16"
    googles = httpx.get(f"{system.url}/v2/{client.full_name('b')}").json()
    (node,) = googles["tpu"]["nodeSpec"]
    assert node["node"]["acceleratorType"] == "old-16"
    assert httpx.get(f"{system.url}/v2/{client.parent()}/nodes/{node['nodeId']}").json()["acceleratorType"] == "old-16"
    assert [(each.pool, each.shares[0].held["spot"]) for each in client.shares()] == [("gpu", 8), ("old", 0)]


def test_a_window_shows_on_its_hosts_and_on_the_work_that_it_will_end(system):
    client = system.add_location(location({"gpu": pool(4)}))
    client.create("endless", "gpu-8")
    client.create("short", "gpu-8", max_run=60)
    windows = {"firmware": window("h[1-2]", 1, 2), "fans": window("h4", -1, 1), "past": window("h3", -2, -1)}
    fleet = {"locations": {client.location: location({"gpu": pool(4)}, maintenance=windows)}}
    (ended,) = client.ended_by_maintenance(fleet)
    assert (ended.name, ended.maintenance.name) == (client.full_name("endless"), "firmware")
    assert client.get("endless").maintenance is None
    client.apply_fleet(fleet)
    assert [each.maintenance for each in client.list()] == [ended.maintenance, None]
    assert [host.maintenance and (host.maintenance.name, host.maintenance.in_force) for host in client.hosts()] == [
        ("firmware", False),
        ("firmware", False),
        None,
        ("fans", True),
    ]


def test_a_researcher_changes_a_request_and_sees_who_is_next(system):
    user = User(system)
    user("create a --type gpu-16 --for 1h")
    assert user("create b --type gpu-8 --array 0-1 --paused").stdout.startswith("b is QUEUED, paused")
    assert user("update a --extend 30m").stdout.startswith("a is RUNNING on h[1-2]; priority 0, limit 1h30m, ends ")
    assert "priority 5" in user("update b --resume --priority 5").stdout
    assert re.search(r"^b\[2\] .* QUEUED +[0-9.]+m?s ", user("list").stdout, re.M)
    assert re.search(r"^vision +project +1 +- +16 +\S+ +\S+ +2 +b-0 \(1\)$", user("share").stdout, re.M)
    user.client.set_host("h1", "DRAINING", chips=[0])
    assert user.client.hosts()[0].drained_chips[0].held


def test_fleet_apply_lists_the_work_that_a_window_will_end(system, tmp_path):
    user = User(system)
    user("create endless --type gpu-4")
    user.client.set_host("h1", "DRAINING", chips=[0, 7])
    fleet = location({"gpu": pool(2)}, maintenance={"firmware": window("h1", 1, 2), "fans": window("h2", -1, 1)})
    (tmp_path / "fleet").write_text(json.dumps({"locations": {user.client.location: fleet}}))
    for flags in ("--dry-run", ""):
        assert re.search(
            r"^vision/endless .* h1 +firmware ", user(f"fleet apply {flags}", tmp_path / "fleet").stdout, re.M
        )
    assert "firmware ends it at" in user("get endless").stdout
    assert re.search(r" 16 +4 +3 +h\[1-2\]$", user("fleet show").stdout, re.M)
    assert re.search(r"^h2 .* MAINTENANCE .* maintenance fans until ", user("host list").stdout, re.M)


def test_run_starts_its_command_once_for_a_request_id_and_lets_it_checkpoint(system, tmp_path):
    client = system.add_location(location())
    flags = "run", "--url", system.url, "-l", client.location, "-t", "gpu-1", "--id", "once", "--request-id", "1"
    (script := tmp_path / "script").write_text(f"echo ran >> {tmp_path}/runs; {SLICEQ} checkpoint --json")
    refused = CliRunner().invoke(cli, [*flags, "--", str(script)])
    assert (refused.exit_code, refused.stderr) == (126, f"Error: {script}: Permission denied\n")
    script.chmod(0o755)
    assert "checkpointTime" in json.loads(sliceq(*flags, "--", script).stdout)
    again = sliceq(*flags, "--", script)
    assert (again.returncode, "not run again" in again.stderr, (tmp_path / "runs").read_text()) == (1, True, "ran\n")


def test_a_batch_answers_each_command_on_its_own_and_a_bad_batch_does_nothing(system):
    client = system.add_location(location())
    client.create("a", "gpu-1")
    release = [{"release": {"name": client.full_name(id_)}} for id_ in ("nobody", "a")]
    for bad in (release * 129, [*release, {"setHost": {}}]):
        with pytest.raises(Refused, match=r"^commands: "):
            client.submit_batch(bad)
    assert client.get("a").state == "ACTIVE"
    missing, released, malformed = client.submit_batch([*release, {"release": {}}])
    assert (missing.code, released["state"], malformed.code) == (Code.NOT_FOUND, "SUSPENDED", Code.INVALID_ARGUMENT)
