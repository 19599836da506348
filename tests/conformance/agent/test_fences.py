"""What other accounts, frozen processes and a keeper of the last release do to a fence."""

import contextlib
import os
import pwd
import secrets
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from sliceq.hosts.messages import Fence
from tests.conformance.agent.conftest import needs_root
from tests.conformance.released.install import LAST_RELEASE, install
from tests.support.agents import changed, running_agent, work
from tests.support.processes import eventually, is_gone

pytestmark = needs_root

OWNER, TEAMMATE = pwd.getpwnam("nobody"), pwd.getpwnam("daemon")


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    with running_agent(tmp_path_factory.mktemp("agent"), user=OWNER.pw_name) as running:
        yield running


@pytest.fixture
def status(agent):
    yield agent.status
    agent.status.order()


@pytest.fixture
def folder(open_folder):
    """The owner's, and the teammate's group may write there."""
    os.chown(open_folder, OWNER.pw_uid, TEAMMATE.pw_gid)
    open_folder.chmod(0o775)
    return open_folder


def attempts(folder, *more_folders, workdir=None, **fields):
    fields = {"wait_seconds": 2, "has_one_host": True, **fields}
    fence = Fence(secret=secrets.token_hex(), folders=(str(workdir or folder), *more_folders), **fields)
    later, job = (
        changed(fence, secret=secrets.token_hex(), earlier=(fence.secret,)),
        {"workdir": str(workdir or folder)},
    )
    old = work(f"echo $$ $PPID; while :; do echo old >> {folder}/journal; sleep 0.01; done", job, fence=fence)
    return old, work(f"echo new >> {folder}/journal; sleep 0.3", job, [1], fence=later)


def start(status, old):
    """Gives its process and its keeper."""
    return [psutil.Process(int(pid)) for pid in status.logs(status.start(old), follow=True).until(b"\n").stdout.split()]


def watcher_of(keeper):
    return eventually(lambda: next((each for each in keeper.children() if each.name() == "sliceq-fence"), None))


def is_paused(process):
    """One that hangs in a file system has yet to take the signal."""
    pending = Path(f"/proc/{process.pid}/status").read_text().partition("ShdPnd:")[2].split()[0]
    return process.status() == psutil.STATUS_STOPPED or int(pending, 16) >> (signal.SIGSTOP - 1) & 1


def last_line(folder):
    return (folder / "journal").read_text().split()[-1]


@contextlib.contextmanager
def teammate(folder, shell):
    ids = {"user": TEAMMATE.pw_uid, "group": TEAMMATE.pw_gid, "extra_groups": []}
    with subprocess.Popen(["sh", "-c", shell], cwd=folder, stderr=subprocess.DEVNULL, **ids) as process:
        try:
            yield
        finally:
            process.kill()


def test_a_fence_is_written_and_read_as_the_jobs_account(status, folder):
    old, new = attempts(folder, has_one_host=False)
    assert set(watcher_of(start(status, old)[1]).uids()) == {OWNER.pw_uid}
    status.order(old, new)
    assert (status.ending(new).status, last_line(folder)) == ("SUCCEEDED", "new")
    assert [each.owner() for each in folder.glob(".sliceq-*")] == [OWNER.pw_name]


def test_a_folder_that_is_not_writable_gives_way_to_that_of_the_output(status, folder):
    old, new = attempts(folder, str(folder), workdir="/usr")
    start(status, old)
    status.order(old, new)
    assert (status.ending(new).status, last_line(folder)) == ("SUCCEEDED", "new")


def test_with_no_writable_folder_a_job_starts_and_is_told(status, folder):
    _, new = attempts(folder, workdir="/usr")
    assert status.run(new).status == "SUCCEEDED"
    assert "no folder in which to put up a fence" in status.log(new)


@pytest.mark.parametrize(
    "meddling", ["rm -f $each", "rm -f $each; ln -s /etc/passwd $each", "rm -f $each; mkfifo $each"]
)
def test_a_teammate_who_removes_or_replaces_the_fence_never_makes_two_attempts_run(status, folder, meddling):
    old, new = attempts(folder, wait_seconds=1)
    start(status, old)
    with teammate(folder, f"while :; do for each in .sliceq-fence-*; do [ -e $each ] && {{ {meddling}; }}; done; done"):
        status.order(old, new)
        ending = status.ending(new)
    lines = (folder / "journal").read_text().split()
    status.stop(old, 0)  # it may still be writing to the folder
    if ending.status == "SUCCEEDED":
        assert lines[-1] == "new"
    else:
        assert ("new" in lines, "cannot shut out its earlier attempt" in ending.message) == (False, True)


def test_a_teammate_cannot_make_a_receipt_out_of_a_fence_that_they_have_seen(status, folder):
    old, new = attempts(folder, wait_seconds=3)
    start(status, old)
    forge = "for each in .sliceq-fence-*; do [ -e $each ] && touch .sliceq-receipt-${each##*-}; done"
    with teammate(folder, f"while :; do {forge}; done"):
        status.order(old, new)
        assert (status.ending(new).status, last_line(folder)) == ("SUCCEEDED", "new")


def test_a_job_is_ended_although_its_agent_and_its_keeper_are_frozen(agent, status, folder, tmp_path):
    old, new = attempts(folder)
    job, keeper = start(status, old)
    watcher_of(keeper)
    frozen = [psutil.Process(agent.process.pid), keeper]
    with running_agent(tmp_path, user=OWNER.pw_name) as other:
        try:
            for each in frozen:
                each.suspend()
            assert (other.status.run(new).status, last_line(folder)) == ("SUCCEEDED", "new")
            assert job.status() == psutil.STATUS_ZOMBIE
        finally:
            for each in frozen:
                each.resume()


def test_a_host_that_is_cut_off_from_sliceq_and_its_file_server_writes_no_more_on_its_return(status, folder, tmp_path):
    """Only that host sees the folder through a file server, which is a FUSE daemon in its own mount namespace."""
    old, new = attempts(folder)
    mount = f"bindfs -f {folder} {folder} & echo $! > {tmp_path}/server; until mountpoint -q {folder}; do :; done"
    with running_agent(tmp_path, user=OWNER.pw_name) as cut_off:
        cut_off.kill()
        cut_off.command[:0] = ["unshare", "--mount", "sh", "-c", f'{mount}; exec "$@"', "sh"]
        cut_off.start()
        job, keeper = start(cut_off.status, old)
        server = psutil.Process(int((tmp_path / "server").read_text()))
        try:
            watcher_of(keeper)
            cut_off.status.refuse(503)
            server.suspend()
            assert status.run(new).status == "SUCCEEDED"
            assert is_paused(job)
            server.resume()
            eventually(lambda: is_gone(job.pid))
            assert (folder / "journal").read_text().partition("new\n")[2] in ("", "old\n")  # one was under way
            eventually(lambda: not list(folder.glob(".sliceq-*")))
        finally:
            server.kill()


def test_a_job_that_keeps_stopping_its_keeper_is_ended(tmp_path):
    with running_agent(tmp_path) as agent:
        each = work("trap '' TERM; while kill -STOP $PPID; do :; done", run_seconds=0.5)
        assert agent.status.run(each).signal == 9


@contextlib.contextmanager
def job_under_the_last_release(folder, each):
    """Gives the agent, which is down and will start as today's, and the job's process."""
    with running_agent(folder, user=OWNER.pw_name) as agent:
        agent.kill()
        today, agent.command[:1] = agent.command[:1], [install(LAST_RELEASE).python, "-P"]
        agent.start()
        job, _ = start(agent.status, each)
        agent.kill()
        agent.command[:2] = today
        agent.status.calls.clear()
        yield agent, job


def test_a_job_of_the_last_release_is_fenced_once_its_agent_has_been_upgraded(status, folder, tmp_path):
    old, new = attempts(folder)
    with job_under_the_last_release(tmp_path, old) as (agent, job):
        agent.start()
        zygote = eventually(psutil.Process(agent.process.pid).children)[0]
        watcher_of(zygote)
        agent.kill()
        assert (status.run(new).status, last_line(folder), is_gone(job.pid)) == ("SUCCEEDED", "new", True)


def test_a_job_of_the_last_release_gets_a_limit_that_counts_from_its_start(folder, tmp_path):
    old, _ = attempts(folder)
    with job_under_the_last_release(tmp_path, old) as (agent, job):
        began = job.create_time()
        agent.status.order(changed(old, has_started=True, run_seconds=4))
        agent.start()
        assert agent.status.ending(old).status == "CANCELLED"
        assert agent.status.state(old).time_over
        assert (folder / "journal").stat().st_mtime - began > 3


def test_a_job_of_the_last_release_shares_no_chips_once_the_data_is_another(folder, tmp_path):
    old = changed(attempts(folder)[0], variables={"SLICEQ_LOCATION": "here", "SLICEQ_HOST": "h1"})
    with job_under_the_last_release(tmp_path, old) as (agent, job):
        agent.data.rename(tmp_path / "old-data")
        agent.status.order(next_one := work(f"test ! -e /proc/{job.pid}"))
        agent.start()
        assert agent.status.ending(next_one).status == "SUCCEEDED"
