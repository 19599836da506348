"""What the last release's `up --this-host` stored opens whole today, with the jobs that still run from it."""

import os
import socket
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from sliceq import Client, Code, Refused
from tests.conformance.released.released_folder import (
    busy_location,
    check_is_restored,
    check_opens_whole,
    check_the_log_agrees,
    export,
    token_of,
)
from tests.support.builders import location, pool
from tests.support.processes import eventually, sliceq
from tests.support.up import Up

pytestmark = pytest.mark.timeout(600)

_HERE = {"racks": {"here": {"hosts": socket.gethostname()}}, "driver": {"kind": "agent"}}
FLEET = {
    # Each host is in two pools, so the release knew its cores as `NAME+cpu`.
    "local": location({"cpu": pool(chip="cpu", **_HERE), "gpu": pool(chips=1, **_HERE)}),
    "twins": location({"gpu": pool(2), "cpu": pool(2, chip="cpu")}),
}
LIMIT_SECONDS = 40
LATE_SECONDS = 3
"""How far from its limit a job may find its SIGTERM on a busy machine. An upgrade takes longer."""
SECRET = "größe 'and' $more"
RUNNING = ("going", "meanwhile", "limited", "shortened")

_SCRIPT = """#!/bin/sh
id=${SLICEQ_NAME##*/}
clock() { cut -d ' ' -f 1 /proc/uptime >> $id.clock; }
trap 'clock; exit 143' TERM
clock
echo $SLICEQ_TOKEN > $id.token
echo before
until [ -e $id.go ] || [ -e over ]; do sleep 0.2; done
echo after
exit 7
"""


def client_of(up, token=None):
    return Client(up.url, project="vision", location="local", token=token or token_of(up), retry_seconds=60)


def log_of(client, name):
    return b"".join(client.logs(name)).decode()


def clock_of(stored, name):
    """When it began and, if it has had one, when its SIGTERM came."""
    return [float(line) for line in (stored.work / f"{name}.clock").read_text().split()]


def submit_jobs(ada, work):
    ada.submit_job("done", "cpu-1", ["echo", "long ago"])
    ada.submit_job("own-file", "cpu-1", ["echo", "in its file"], workdir=work, output="%n.out")
    for name in ("done", "own-file"):
        assert ada.wait_for_end(name, timeout=60).outcome.status == "SUCCEEDED"
    for name in RUNNING:
        ada.submit_job(name, "cpu-1", script=_SCRIPT, workdir=work, max_run=LIMIT_SECONDS if name == "limited" else 900)
    for name in RUNNING:
        ada.wait(name, timeout=60)
        eventually(lambda name=name: log_of(ada, name) == "before\n")
    script = '#!/bin/sh\necho "$SLICEQ_INDEX $SECRET"\n'
    ada.submit_job("sweep", "cpu-1", script=script, env={"SECRET": SECRET}, array=range(3), after_any="going")


@pytest.fixture(scope="module")
def stored(last_release, tmp_path_factory):
    folder, work = tmp_path_factory.mktemp("last"), tmp_path_factory.mktemp("work")
    try:
        with Up(folder, FLEET, "--this-host", program=last_release.sliceq) as up:
            rights = ["--project", "vision", "--account", Client(up.url, token=token_of(up)).whoami()]
            made = sliceq(
                "token", "create", "ada", *rights, "--tokens", up.data / "tokens.yaml", program=last_release.sliceq
            )
            assert made.returncode == 0, made.stderr
            (busy := busy_location(up)).fill()
            submit_jobs(client_of(up, token := made.stdout.strip()), work)
            assert client_of(up, token).get("going").hosts == [f"{socket.gethostname()}+cpu"]
            client_of(up).set_host("h1+cpu", "DRAINING", location="twins", reason="slow")
            client_of(up).set_host("h2+cpu", "DRAINING", location="twins", chips=[3])
            export(last_release, up, file := folder / "export.jsonl")
            views = busy.views()
            up.process.terminate()  # unlike the usual end, this one leaves processes behind
            assert up.process.wait(60) == 0
        (work / "meanwhile.go").touch()
        yield SimpleNamespace(folder=folder, work=work, token=token, views=views, export=file)
    finally:
        (work / "over").touch()


@pytest.fixture(scope="module")
def up(stored):
    with Up(stored.folder, FLEET, "--this-host") as today:
        try:
            yield today
        finally:
            (stored.work / "over").touch()


@pytest.fixture
def ada(up, stored):
    """With the token that the release made for her."""
    return client_of(up, stored.token)


def test_its_folder_opens_whole(up, stored):
    check_opens_whole(up, stored.views, stored.export)


def check_twins_are_merged(up):
    with Client(up.url, location="twins", token=token_of(up), retry_seconds=60) as client:
        first, second = client.hosts()
    assert (first.host, first.state, first.reason) == ("h1", "DRAINING", "slow")
    assert (second.host, second.state, second.drained_chips) == ("h2", "UP", [])
    assert [each.chip for each in second.cpu_pool.drained_chips] == [3]


def test_each_host_has_one_name_and_what_was_drained_stays_so(up, ada):
    check_twins_are_merged(up)
    assert ada.get("going").hosts == [each.host for each in ada.hosts()] == [socket.gethostname()]


def test_the_logs_of_finished_jobs_can_be_read(ada):
    assert [log_of(ada, name) for name in ("done", "own-file")] == ["long ago\n", "in its file\n"]


def test_a_job_that_ended_during_the_upgrade_has_its_true_outcome(ada):
    ended = ada.wait_for_end("meanwhile", timeout=60)
    assert (ended.attempt, ended.outcome.status, ended.outcome.exit_code) == (1, "FAILED", 7)
    assert log_of(ada, "meanwhile") == "before\nafter\n"


def test_a_running_job_goes_on_with_its_log_and_its_token_and_then_the_array_runs_with_its_variables(up, ada, stored):
    assert (ada.get("going").state, ada.get("sweep").state, log_of(ada, "going")) == ("ACTIVE", "ACCEPTED", "before\n")
    assert ada.exec("going", ["cat", "going.clock"]).stdout == (stored.work / "going.clock").read_bytes()
    job = client_of(up, (stored.work / "going.token").read_text().strip())
    assert job.submit_job("child", "cpu-1", ["true"]).owner == "ada"
    assert ada.wait_for_end("child", timeout=60).outcome.status == "SUCCEEDED"

    (stored.work / "going.go").touch()
    ended = ada.wait_for_end("going", timeout=60)
    assert (ended.attempt, ended.outcome.status, ended.outcome.exit_code) == (1, "FAILED", 7)
    assert log_of(ada, "going") == "before\nafter\n"
    with pytest.raises(Refused) as refusal:
        job.get("going")
    assert refusal.value.code is Code.UNAUTHENTICATED

    assert ada.wait_for_end("sweep", timeout=60).outcome.status == "SUCCEEDED"
    assert [log_of(ada, f"sweep-{index}") for index in range(3)] == [f"{index} {SECRET}\n" for index in range(3)]
    check_the_log_agrees(up)


def test_its_own_client_and_commands_run_jobs(up, stored, last_release):
    variables = {"SLICEQ_URL": up.url, "SLICEQ_TOKEN": stored.token, "SLICEQ_LOCATION": "local"}
    program = [last_release.python, "-P", Path(__file__).with_name("jobs_program.py")]
    result = subprocess.run(program, env={**os.environ, **variables}, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr

    def released(*words):
        return sliceq(*words, env=variables, program=last_release.sliceq, cwd=stored.work)

    # It needs --type now, since it found its default by a disguise of the fleet's that is gone.
    assert released("submit", "typed", "--type=cpu-1", "--wait", "--", "sh", "-c", "echo hi; exit 3").returncode == 3
    assert released("logs", "typed").stdout == "hi\n"
    assert released("slurm", "install", stored.work / "bin").returncode == 0

    def slurms(name, *words):
        result = sliceq(*words, env=variables, program=stored.work / "bin" / name, cwd=stored.work)
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    number = slurms("sbatch", "--parsable", "--wait", "--wrap", "echo from sbatch")
    assert (stored.work / f"slurm-{number}.out").read_text() == "from sbatch\n"
    assert slurms("sacct", "-nXP", "-j", number, "-o", "state") == "COMPLETED"


def test_a_new_limit_counts_from_the_start_under_the_release(ada, stored):
    (began,) = clock_of(stored, "shortened")
    limit = float(Path("/proc/uptime").read_text().split()[0]) - began + LATE_SECONDS + 1
    ada.update("shortened", max_run=round(limit))
    check_timed_out(ada, stored, "shortened", limit)


def test_a_running_job_keeps_its_limit(ada, stored):
    check_timed_out(ada, stored, "limited", LIMIT_SECONDS)


def check_timed_out(client, stored, name, limit):
    ended = client.wait_for_end(name, timeout=120)
    assert (ended.attempt, ended.reason, ended.outcome.status) == (1, "RUN_TIME_OVER", "TIMED_OUT")
    began, stopped = clock_of(stored, name)
    assert stopped - began == pytest.approx(limit, abs=LATE_SECONDS)


def test_its_export_restores_with_its_jobs_paused_and_their_variables(stored, tmp_path):
    kept = stored.folder / "data"
    (tmp_path / "data").mkdir()
    for name in ("job.key", "tokens.yaml", "token"):
        (tmp_path / "data" / name).touch(0o600)
        (tmp_path / "data" / name).write_bytes((kept / name).read_bytes())
    with Up(tmp_path, FLEET, "--restore", stored.export) as up:
        check_is_restored(up, stored.views, stored.export)
        check_twins_are_merged(up)
        ada = client_of(up, stored.token)
        assert ada.get("done").outcome.status == "SUCCEEDED"
        assert {(each.state, each.paused) for each in ada.list(array="sweep")} == {("ACCEPTED", True)}
        assert {(ada.get(name).state, ada.get(name).paused) for name in RUNNING} == {("ACTIVE", True)}
        assert ada.job("sweep")["env"] == {"SECRET": SECRET}
