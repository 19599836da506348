"""`run --each-host` and the example drivers, against a real sshd that plays every host."""

import json
import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from sliceq.runtime.ports import free_ports
from sliceq_cli.stack.stack import accepts_connections
from tests.conformance.conftest import ROOT
from tests.support.builders import location, pool
from tests.support.processes import SLICEQ, eventually, is_gone


class Sshd:
    def __init__(self, folder):
        self.folder, (self.port,) = folder, free_ports(1)
        for key in ("host", "operator", "researcher"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
        self.authorized_keys = Path(shutil.copy(folder / "operator.pub", folder / "authorized_keys"))
        options = {"ListenAddress": f"127.0.0.1:{self.port}", "AuthorizedKeysFile": self.authorized_keys}
        options |= {
            "StrictModes": "no",
            "PidFile": "none",
            "PasswordAuthentication": "no",
            "UsePAM": "yes" if os.geteuid() == 0 else "no",
        }
        sshd = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
        self.command = [
            sshd,
            "-D",
            "-f",
            os.devnull,
            "-h",
            folder / "host",
            *(f"-o{k}={v}" for k, v in options.items()),
        ]

    def ssh(self, key="operator"):
        options = ["HostName=127.0.0.1", "BatchMode=yes", "IdentitiesOnly=yes", "StrictHostKeyChecking=no"]
        options += [f"UserKnownHostsFile={self.folder}/known_hosts", "LogLevel=error"]
        return shlex.join(
            ["ssh", "-F", os.devnull, "-p", str(self.port), "-i", f"{self.folder}/{key}", *(f"-o{o}" for o in options)]
        )

    def lets_in(self, key):
        return subprocess.run([*shlex.split(self.ssh(key)), "h1", "true"], capture_output=True).returncode == 0


@pytest.fixture(scope="module")
def sshd(tmp_path_factory):
    server = Sshd(tmp_path_factory.mktemp("sshd"))
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    with subprocess.Popen(server.command) as process:
        try:
            eventually(lambda: accepts_connections(server.port))
            yield server
        finally:
            process.terminate()


@pytest.fixture
def run_on_each_host(system, sshd):
    client = system.add_location(location({"gpu": pool(2, chips=2)}))

    def start(script, *arguments):
        flags = ["--url", system.url, "-p", "vision", "-l", client.location, "--ssh", sshd.ssh(), "--id", "job"]
        command = [SLICEQ, "run", *flags, "--type", "gpu-4", "--each-host", "--", "sh", "-c", script, "sh", *arguments]
        return client, subprocess.Popen(command, stdout=subprocess.PIPE, text=True)

    return start


def test_each_host_gets_its_rank_and_the_arguments_as_text(run_on_each_host):
    _, run = run_on_each_host('echo $NODE_RANK/$NNODES $MASTER_ADDR $CUDA_VISIBLE_DEVICES "$1"', "it's $(id)")
    assert sorted(run.communicate()[0].splitlines()) == ["0/2 h1 0,1 it's $(id)", "1/2 h1 0,1 it's $(id)"]
    assert run.returncode == 0


def test_one_hosts_failure_ends_the_others_and_is_the_exit_status(run_on_each_host):
    _, run = run_on_each_host("[ $NODE_RANK = 1 ] && exit 9; sleep 600")
    run.communicate()
    assert run.returncode == 9


def test_sigterm_reaches_every_host_when_the_chips_go(run_on_each_host):
    client, run = run_on_each_host('trap "echo term; exit 0" TERM; echo up; sleep 600 & wait')
    assert [run.stdout.readline() for _ in range(2)] == ["up\n"] * 2
    client.release("job")
    assert run.communicate()[0] == "term\n" * 2


def test_a_killed_run_leaves_nothing_on_any_host(run_on_each_host):
    _, run = run_on_each_host("echo $$; exec sleep 600")
    pids = [int(run.stdout.readline()) for _ in range(2)]
    run.kill()
    run.communicate()
    eventually(lambda: all(map(is_gone, pids)), 20)


def example_driver(system, name, **variables):
    settings = shlex.join(f"{key}={value}" for key, value in variables.items())
    return system.add_driver(name, f'exec env {settings} {ROOT}/examples/drivers/{name} "$@"')


def test_the_ssh_keys_driver_lets_the_owner_in_until_their_last_request_ends(system, sshd):
    variables = {"DRIVER_SSH": sshd.ssh(), "DRIVER_KEYS": sshd.folder, "DRIVER_KEYS_FILE": sshd.authorized_keys}
    client = system.add_location(location({"gpu": pool(1, driver=example_driver(system, "ssh-keys", **variables))}))
    client.owner, before = "researcher", sshd.authorized_keys.read_text()
    assert not sshd.lets_in("researcher")
    for id_ in ("a", "ab"):
        client.create(id_, "gpu-4")
    for id_ in ("a", "ab"):
        client.wait(id_)
    for id_ in ("a", "ab"):
        assert sshd.lets_in("researcher")
        client.release(id_)
        client.wait(id_, "SUSPENDED")
    assert not sshd.lets_in("researcher")
    assert sshd.authorized_keys.read_text() == before


def test_the_container_driver_asks_docker_for_the_requests_image_and_chips(system, sshd, tmp_path):
    """A recorder stands in for Docker, so this shows the commands and their quoting, not a container."""
    calls = tmp_path / "calls"
    recorder = f"import json, sys; print(json.dumps(sys.argv[1:]), file=open('{calls}', 'a'))"
    docker = shlex.join([str(Path(SLICEQ).with_name("python")), "-c", recorder])
    driver = example_driver(system, "container", DRIVER_SSH=sshd.ssh(), DRIVER_DOCKER=docker)
    client = system.add_location(location({"gpu": pool(1, driver=driver)}))
    client.create("a", "gpu-2", runtime_version="--privileged", metadata={"startup-script": "echo '$HOME'; train"})
    client.wait("a")
    client.release("a")
    client.wait("a", "SUSPENDED")
    clear, start, stop = map(json.loads, calls.read_text().splitlines())
    assert clear == stop == ["rm", "--force", start[start.index("--name") + 1]]
    assert start[start.index("--gpus") + 1] == '"device=0,1"'
    assert start[-5:] == ["--", "--privileged", "sh", "-c", "echo '$HOME'; train"]
