"""Two attempts of a job never run at once: real services with tokens, real agents, and Slurm's commands."""

import itertools
import shutil
import signal
import time

import pytest

from tests.support.processes import eventually
from tests.support.slurm import agents_pool, lab

WRITES = "while [ ! -e stop ]; do echo $SLICEQ_ATTEMPT $SLICEQ_HOST >> journal; sleep 0.02; done"


@pytest.fixture(scope="module")
def shell(system, tmp_path_factory):
    pool = agents_pool(["h1", "h2", "h3"], 1, notice=1) | {"driver": {"kind": "agent", "silenceSeconds": 5}}
    with lab(system, tmp_path_factory.mktemp("lab"), gpu=pool) as running:
        running.operator = system.client(running.hosts.client.location)
        yield running


@pytest.fixture
def folder(shell):
    eventually(lambda: {host.state for host in shell.hosts.client.hosts()} == {"UP"})
    yield (folder := shell.new_folder())
    (folder / "stop").touch()
    for host, agent in shell.hosts.agents.items():
        agent.send_signal(signal.SIGCONT)
        shell.operator.set_host(host, "UP")


def journal(folder):
    return (
        [line.split() for line in (folder / "journal").read_text().splitlines()]
        if (folder / "journal").exists()
        else []
    )


def attempts_in_turn(folder):
    return [attempt for attempt, _ in itertools.groupby(line[0] for line in journal(folder))]


def sbatch(shell, folder, script, flags=""):
    (folder / "job.sh").write_text(f"#!/bin/sh\n{script}\n")
    number = shell.output(f"sbatch --parsable --gpus-per-node=1 {flags} job.sh", folder).strip()
    return next(each.name for each in shell.hosts.client.list() if each.uid.endswith(f"/{number}"))


def finish(shell, folder, name):
    (folder / "stop").touch()
    assert shell.hosts.outcome(name) == ("SUCCEEDED", 0)


@pytest.mark.parametrize("how", ["silence", "host down"])
def test_a_default_job_whose_agent_is_stopped_never_runs_twice_at_once(shell, folder, how):
    name = sbatch(shell, folder, WRITES)
    host = eventually(lambda: journal(folder))[0][1]
    shell.hosts.agents[host].send_signal(signal.SIGSTOP)
    if how == "host down":
        shell.operator.set_host(host, "DOWN")
    eventually(lambda: sum(line[0] == "2" for line in journal(folder)) > 20)
    finish(shell, folder, name)
    assert attempts_in_turn(folder) == ["1", "2"]
    eventually(lambda: not list(folder.glob(".sliceq-*")))


def test_nor_do_the_tasks_that_srun_has_started_on_another_host(shell, folder):
    name = sbatch(shell, folder, f"srun sh -c '{WRITES}'", "--nodes=2")
    eventually(lambda: len({line[1] for line in journal(folder)}) == 2)
    shell.hosts.agents[shell.hosts.client.get(name).placement[1].host].send_signal(signal.SIGSTOP)
    eventually(lambda: sum(line[0] == "2" for line in journal(folder)) > 20)
    finish(shell, folder, name)
    assert attempts_in_turn(folder) == ["1", "2"]


def test_a_job_outlives_its_agents_data_and_a_reset_keeps_its_output(shell, folder):
    name = sbatch(shell, folder, f"echo run; {WRITES}", "--output=out")
    host = eventually(lambda: journal(folder))[0][1]
    shell.hosts.client.wait(name, timeout=60)
    shell.hosts.kill(host)
    shutil.rmtree(shell.hosts.folder / host)
    shell.hosts.start(host)
    eventually(lambda: any((shell.hosts.folder / host).glob("keepers/*")))
    shell.hosts.client.reset(name)
    eventually(lambda: (folder / "out").read_text().count("run\n") == 2)
    finish(shell, folder, name)
    assert attempts_in_turn(folder) == ["1"]


@pytest.mark.parametrize("name", ["KILL", pytest.param("TERM", marks=pytest.mark.slow)])
def test_a_job_that_kills_its_keeper_is_not_queued_again_for_ever(shell, folder, name):
    name = sbatch(shell, folder, f"echo $SLICEQ_ATTEMPT >> journal; kill -{name} $PPID; sleep 60")
    assert shell.hosts.outcome(name)[0] == "HOST_LOST"
    assert attempts_in_turn(folder) == ["1", "2", "3", "4"]


def test_a_job_that_stops_its_keeper_ends_at_its_limit_and_no_sooner(shell, folder):
    began = time.monotonic()
    shell.hosts.sh("stops", "kill -STOP $PPID; sleep 600", max_run=2)
    assert shell.hosts.outcome("stops")[0] == "TIMED_OUT"
    assert time.monotonic() - began >= 2
