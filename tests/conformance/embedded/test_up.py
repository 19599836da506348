"""What `up` keeps from other accounts, and what it refuses to make."""

import contextlib
import itertools
import os
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from sliceq import Client
from tests.conformance.agent.conftest import needs_root
from tests.conformance.released.install import LAST_RELEASE, install
from tests.support.agents import ME
from tests.support.builders import create, location, pool
from tests.support.processes import SLICEQ, eventually, is_gone, is_ready, sliceq
from tests.support.up import Up

pytestmark = pytest.mark.timeout(600)

_NOBODY = 65534
WITH_AGENTS = {"lab": location({"cpu": pool(1, 2, chip="cpu", driver={"kind": "agent"})})}


def port_of(address):
    return int(address.rpartition(":")[2])


def another_account_can_listen(address):
    os.seteuid(_NOBODY)
    try:
        socket.create_server(("127.0.0.1", port_of(address)), reuse_port=True).close()
    except OSError:
        return False
    finally:
        os.seteuid(0)
    return True


def kill_while_up_stands_still(up, *words):
    """So that they are not started again yet. A process's sockets close with its last thread."""
    children = [*map(up.child, words)]
    up.process.send_signal(signal.SIGSTOP)
    for child in children:
        child.kill()
    eventually(lambda: all(is_gone(child.pid) and child.num_threads() == 1 for child in children))


@needs_root
def test_ports_stay_taken_while_their_servers_are_down_and_statuss_for_as_long_as_jobs_run(tmp_path, request):
    request.addfinalizer((tmp_path / "go").touch)  # or the job would outlive a failure
    with Up(tmp_path, None, "--this-host") as up:
        client = Client(retry_seconds=60)
        script = f"until [ -e go ]; do sleep 0.1; done; {SLICEQ} list"
        assert sliceq("submit", "a", "--", "sh", "-c", script, cwd=tmp_path).returncode == 0
        client.wait("a")
        password, provisioner = up.secret("kafka-password"), up.child("provisioner")
        try:
            kill_while_up_stands_still(up, "status", "kafka.Kafka")
            assert not any(map(another_account_can_listen, (up.url, up.grpc_address, up.kafka)))
        finally:
            up.process.send_signal(signal.SIGCONT)
        eventually(lambda: is_ready(up.url), 120)
        assert (up.secret("kafka-password") != password, is_gone(provisioner.pid)) == (True, True)
        assert sliceq("replay", "--verify").returncode == 0

        children = [up.child(word) for word in ("sliceq_agent", "status", "kafka.Kafka")]
        up.process.kill()
        up.process.wait()
    eventually(lambda: all(is_gone(child.pid) for child in children))
    eventually(lambda: another_account_can_listen(up.grpc_address))
    assert not another_account_can_listen(up.url)
    with Up(tmp_path, None, "--this-host", port=port_of(up.url)):
        (tmp_path / "go").touch()
        assert sliceq("wait", "a").returncode == 0
    eventually(lambda: another_account_can_listen(up.url), 10)


@pytest.mark.slow
def test_a_system_with_sealed_jobs_gets_no_new_job_key(tmp_path):
    old, new, backup = tmp_path / "old", tmp_path / "new", tmp_path / "backup.jsonl"
    old.mkdir(), new.mkdir()
    with Up(old, WITH_AGENTS) as up:
        assert httpx.get(f"{up.url}/sliceq/v1/fleet").status_code == 401
        assert sliceq("submit", "a", "--", "true").returncode == 0
        assert sliceq("replay", "--export", backup).returncode == 0
    key = (up.data / "job.key").rename(tmp_path / "job.key")
    for folder, flags in ((old, ()), (new, ("--restore", backup))):
        assert "only its own job key can start" in Up(folder, WITH_AGENTS, *flags).refusal()
        assert not (folder / "data" / "job.key").exists()
    shutil.copy(key, new / "data")
    for name in ("tokens.yaml", "token"):
        shutil.copy(up.data / name, new / "data")
    with Up(new, WITH_AGENTS, "--restore", backup) as restored:
        assert restored.secret("token") == up.secret("token")
        assert Client(restored.url, token=up.secret("token")).get("a").pause_cause == "RESTORED"


@pytest.mark.slow
def test_a_released_system_whose_stored_fleet_has_agents_gets_tokens_and_ends_no_job_for_it(tmp_path):
    def agent(*flags):
        command = [sys.executable, "-m", "sliceq_agent", "--url", up.url, "-l", "lab", "--host", "h1"]
        own = ["--data", tmp_path / "agent", "--user", ME, "--allow-root", "--allow-unauthenticated"]
        return subprocess.Popen([*command, *own, *flags], stderr=subprocess.DEVNULL)

    simulated, go, tokens = {"other": location()}, tmp_path / "go", tmp_path / "data" / "tokens.yaml"
    try:
        with Up(tmp_path, WITH_AGENTS, program=install(LAST_RELEASE).sliceq) as up, agent() as running:
            try:
                client = Client(up.url)
                client.submit_job("a", "cpu-1", ["sh", "-c", f"until [ -e {go} ]; do sleep 0.1; done"])
                client.wait("a", timeout=60)
            finally:
                running.terminate()
        assert "would shut out their agents" in Up(tmp_path, simulated).refusal()
        sliceq("token", "create", "hosts", "--hosts", "h1", "--tokens", tokens, "--out", tmp_path / "host-token")
        with Up(tmp_path, simulated) as up, agent("--token-file", tmp_path / "host-token") as running:
            try:
                go.touch()
                assert sliceq("wait", "a").returncode == 0
                assert Client().get("a").attempt == 1
            finally:
                running.terminate()
    finally:
        go.touch()
    assert not [each for each in (up.data / "kafka").rglob("*") if each.stat().st_mode & 0o077]


@pytest.mark.slow
def test_the_broker_is_secured_once_the_stored_fleet_is_found_to_run_jobs(tmp_path):
    with Up(tmp_path, WITH_AGENTS, "--allow-unauthenticated") as up:
        assert httpx.get(f"{up.url}/sliceq/v1/fleet").status_code == 200
    with Up(tmp_path, {"other": location()}) as up:
        assert httpx.get(f"{up.url}/sliceq/v1/fleet").status_code == 401
        stranger = sliceq("audit", "--kafka", up.kafka, env={"XDG_STATE_HOME": str(tmp_path)})
        assert "requires SASL" in stranger.stderr


def create_until_the_broker_has_stopped(up, prefix):
    """By SIGTERM. Gives the ids whose creation was acknowledged."""
    acknowledged, broker = [], up.child("kafka.Kafka")

    def keep_creating(number):
        with contextlib.suppress(httpx.HTTPError), httpx.Client(timeout=3) as http:
            for id_ in (f"{prefix}-{number}-{n}" for n in itertools.count()):
                command = create(id_, at=f"lab{number % 8}")
                http.post(f"{up.url}/sliceq/v1/requests", json=command).raise_for_status()
                acknowledged.append(id_)
                if is_gone(broker.pid):
                    return

    with ThreadPoolExecutor(16) as threads:
        working = threads.map(keep_creating, range(16))
        try:
            eventually(lambda: len(acknowledged) > 200)
        finally:
            broker.terminate()
        eventually(lambda: is_gone(broker.pid))
        list(working)
    return set(acknowledged)


@pytest.mark.slow
def test_nothing_acknowledged_is_lost_to_sigterm_under_load_before_or_after_the_upgrade(tmp_path):
    fleet = {f"lab{n}": location() for n in range(8)}
    with Up(tmp_path, fleet, program=install(LAST_RELEASE).sliceq) as up:
        up.process.send_signal(signal.SIGSTOP)  # so the folder stays as that broker left it
        try:
            acknowledged = create_until_the_broker_has_stopped(up, "old")
        finally:
            children = up.children()
            up.process.kill()
            up.process.wait()
        eventually(lambda: all(is_gone(child.pid) for child in children))
    with Up(tmp_path, fleet) as up:
        for round_ in ("a", "b", "c"):
            acknowledged |= create_until_the_broker_has_stopped(up, round_)
            for name in fleet:
                Client(up.url, location=name, retry_seconds=120).create(f"after-{round_}", "gpu-8")
        assert acknowledged <= {each.name.rpartition("/")[2] for each in Client(up.url).list()}
        assert sliceq("replay", "--verify", "--url", up.url).returncode == 0
