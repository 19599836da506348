"""`run --each-host` and the example drivers, against a real sshd that plays every host."""

import json
import os
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from sliceq.runtime.ports import free_ports
from tests.conformance.conftest import ROOT
from tests.support.builders import location, pool
from tests.support.processes import SLICEQ, WITH_A_DAEMON, accepts_connections, eventually, is_gone


class Sshd:
    def __init__(self, folder):
        self.folder, (self.port,) = folder, free_ports(1)
        for key in ("host", "operator", "researcher"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
        self.authorized_keys = Path(shutil.copy(folder / "operator.pub", folder / "authorized_keys"))
        options = {"ListenAddress": f"127.0.0.1:{self.port}", "AuthorizedKeysFile": self.authorized_keys}
        options |= {"StrictModes": "no", "PidFile": "none", "PasswordAuthentication": "no"}
        sshd = shutil.which("sshd")
        self.command = [
            sshd,
            "-D",
            "-f",
            os.devnull,
            "-h",
            folder / "host",
            *(f"-o{k}={v}" for k, v in options.items()),
        ]

    def environment(self):
        """Gives sshd accounts of its own, so the machine's stay as they are. Each is ours, and named for its shell."""
        us = f"{os.geteuid()}:{os.getegid()}"
        accounts = [f"{shell}:x:{us}::{self.folder}:{shutil.which(shell)}\n" for shell in ("sh", "tcsh")]
        (self.folder / "passwd").write_text("".join(accounts) + "sshd:x:65534:65534::/:/bin/false\n")
        (self.folder / "group").write_text(f"us:x:{os.getegid()}:\n")
        folders = (Path(folder).parent / "lib" for folder in os.get_exec_path())
        library = next(file for folder in folders for file in folder.glob("libnss_wrapper.so"))
        files = {"NSS_WRAPPER_PASSWD": self.folder / "passwd", "NSS_WRAPPER_GROUP": self.folder / "group"}
        return {**os.environ, "LD_PRELOAD": library, **files}

    def ssh(self, key="operator", shell="sh"):
        options = [
            f"User={shell}",
            "HostName=127.0.0.1",
            "BatchMode=yes",
            "IdentitiesOnly=yes",
            "StrictHostKeyChecking=no",
        ]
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
        Path("/var/empty").mkdir(exist_ok=True)  # where sshd confines itself
    with subprocess.Popen(server.command, env=server.environment()) as process:
        try:
            eventually(lambda: accepts_connections(server.port))
            yield server
        finally:
            process.terminate()


@pytest.fixture
def run_on_each_host(system, sshd):
    client = system.add_location(location({"gpu": pool(2, chips=2)}))

    def start(script, *arguments, shell="sh", flags=(), **options):
        flags = ["--url", system.url, "-p", "vision", "-l", client.location, "--id", "job", *flags]
        flags += ["--ssh", sshd.ssh(shell=shell)]
        command = [SLICEQ, "run", *flags, "--type", "gpu-4", "--each-host", "--", "sh", "-c", script, "sh", *arguments]
        return client, subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options)

    return start


def pids_from(run):
    return [int(pid) for _ in range(2) for pid in run.stdout.readline().split()[1:]]


@pytest.mark.parametrize("shell", ["sh", "tcsh"])
def test_each_host_gets_its_rank_and_the_arguments_as_text_and_its_lines_are_marked(run_on_each_host, shell):
    script = 'echo $NODE_RANK/$NNODES $MASTER_ADDR $CUDA_VISIBLE_DEVICES "$1"; printf unended >&2'
    _, run = run_on_each_host(script, "it's $(id)!\né", shell=shell, stderr=subprocess.PIPE)
    output, errors = run.communicate()
    expected = ["0: 0/2 h1 0,1 it's $(id)!", "0: é", "1: 1/2 h1 0,1 it's $(id)!", "1: é"]
    assert (run.returncode, sorted(output.splitlines())) == (0, expected)
    assert sorted(errors.splitlines()[1:]) == ["0: unended", "1: unended"]


def test_hosts_get_the_environment_and_path_but_no_credential_and_ps_shows_no_value(run_on_each_host, tmp_path):
    (tmp_path / "mine").symlink_to(shutil.which("echo"))
    variables = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "KEY": "a 'hidden' one", "SLICEQ_TOKEN": "t0ken"}
    _, run = run_on_each_host('mine "$KEY" ${SLICEQ_TOKEN-none}; sleep 600', env=os.environ | variables)
    assert sorted(run.stdout.readline() for _ in range(2)) == [f"{rank}: a 'hidden' one none\n" for rank in (0, 1)]
    for ssh in psutil.Process(run.pid).children():
        assert "hidden" not in " ".join(ssh.cmdline())
        assert "ServerAliveInterval=10" in ssh.cmdline()
    run.terminate()
    run.communicate()
    assert run.returncode == 143


def test_a_stopped_run_has_nothing_left_on_any_host_once_its_request_ends(run_on_each_host):
    client, run = run_on_each_host(WITH_A_DAEMON, flags=["--heartbeat-timeout", "6s"])
    pids = pids_from(run)
    run.send_signal(signal.SIGSTOP)
    try:
        assert client.wait("job", "SUSPENDING", timeout=60).reason == "HEARTBEAT_LOST"
        eventually(lambda: all(map(is_gone, pids)), 10)
        assert client.get("job").state == "SUSPENDING"
    finally:
        run.send_signal(signal.SIGCONT)
        run.communicate()
    assert (run.returncode, client.get("job").state) == (137, "SUSPENDED")


def test_a_lost_connection_names_its_host_and_the_chips_stay_held(run_on_each_host):
    client, run = run_on_each_host(WITH_A_DAEMON, stderr=subprocess.PIPE)
    pids = pids_from(run)
    next(ssh for ssh in psutil.Process(run.pid).children() if "h2" in ssh.cmdline()).kill()
    assert "lost touch with h2" in run.communicate()[1]
    assert client.get("job").state == "SUSPENDING"
    eventually(lambda: all(map(is_gone, pids)), 20)


def test_one_hosts_failure_ends_the_others_and_is_the_exit_status(run_on_each_host):
    _, run = run_on_each_host("[ $NODE_RANK = 1 ] && exit 9; sleep 600")
    run.communicate()
    assert run.returncode == 9


def test_sigterm_reaches_every_host_when_the_chips_go(run_on_each_host):
    client, run = run_on_each_host('trap "echo term; exit 0" TERM; echo up; sleep 600 & wait')
    assert sorted(run.stdout.readline() for _ in range(2)) == ["0: up\n", "1: up\n"]
    client.release("job")
    assert sorted(run.communicate()[0].splitlines()) == ["0: term", "1: term"]
    assert (run.returncode, client.get("job").state) == (143, "SUSPENDED")


def test_a_killed_run_leaves_nothing_on_any_host(run_on_each_host):
    _, run = run_on_each_host(WITH_A_DAEMON)
    pids = pids_from(run)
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
