"""Logs expire, and a full disk costs no running job its result."""

import subprocess

import pytest

from tests.conformance.agent.conftest import needs_root
from tests.support.agents import running_agent, work
from tests.support.processes import eventually


def log_bytes(agent):
    return int(subprocess.run(["du", "-sb", agent.data / "work"], capture_output=True).stdout.split()[0])


def test_past_the_limit_on_all_logs_the_oldest_go(tmp_path):
    with running_agent(tmp_path, "--log-mib", 1, "--all-logs-mib", 3) as agent:
        jobs = [work("head -c 1000000 /dev/zero") for _ in range(6)]
        for each in jobs:
            agent.status.run(each)
        eventually(lambda: log_bytes(agent) < 3 * 2**20)
        assert "removed to make room" in agent.status.logs(jobs[0]).end().error
        assert len(agent.status.log(jobs[-1])) == 1_000_000


def test_what_is_kept_of_work_expires_once_sliceq_has_its_result(tmp_path):
    with running_agent(tmp_path) as agent:
        status = agent.status
        status.obeyed()
        running, unreported, old = (
            work(shell, chips=[n]) for n, shell in enumerate(["echo a; sleep 60", "echo b", "echo c"])
        )
        status.order(running, unreported, old)
        status.ending(unreported), status.ending(old)
        status.order(running, unreported, log_retention_seconds=0.1)
        eventually(lambda: len(list((agent.data / "work").iterdir())) == 2)
        assert [status.log(running), status.log(unreported)] == ["a\n", "b\n"]
        assert "expired" in status.logs(old).end().error


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "data").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m,mode=700", "tmpfs", disk]).returncode:
        pytest.skip("this machine does not allow a mount")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@needs_root
def test_a_full_disk_stops_new_work_and_not_what_runs(small_disk, tmp_path):
    with running_agent(tmp_path) as agent:
        status = agent.status
        each = status.start(work(f"until [ -e {tmp_path}/go ]; do sleep 0.02; done; seq 100000; exit 3"))
        with pytest.raises(OSError, match="No space"):
            (small_disk / "filler").write_bytes(bytes(2**20))
        (tmp_path / "go").touch()
        assert status.ending(each).exit_code == 3
        assert status.run(work("true")).fault.cause == "NO_ROOM"
        assert "No space left" in status.calls[-1].health.problem
        (small_disk / "filler").unlink()
        assert status.run(work("true")).status == "SUCCEEDED"
        eventually(lambda: status.calls[-1].health.problem is None)
