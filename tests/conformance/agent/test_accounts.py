"""Nobody runs, writes or reads as someone else."""

import os
import pwd

import pytest

from sliceq.hosts.relay import Window
from tests.conformance.agent.conftest import needs_root
from tests.support.agents import running_agent, work

pytestmark = needs_root


@pytest.fixture(scope="module")
def status(tmp_path_factory):
    with running_agent(tmp_path_factory.mktemp("agent"), user=None, env={"SLICEQ_ALLOW_ROOT": "0"}) as agent:
        yield agent.status


def as_nobody(shell=None, job=None):
    return work(shell, job, account="nobody")


def test_a_job_and_its_commands_have_only_the_accounts_user_and_groups(status):
    nobody, shell = pwd.getpwnam("nobody"), "echo $(id -ru) $(id -u) $(id -G) $USER > /dev/stderr"
    groups = " ".join(map(str, os.getgrouplist("nobody", nobody.pw_gid)))
    expected = f"{nobody.pw_uid} {nobody.pw_uid} {groups} nobody"
    each = status.start(as_nobody(job={"script": f"{shell}; sleep 60"}))
    assert status.logs(each, follow=True).until(b"\n").stdout.decode().strip() == expected
    assert status.exec(each, shell).end().stderr.decode().strip() == expected
    assert status.exec(each, shell, terminal=Window(rows=1, columns=80)).end().stdout.decode().strip() == expected


@pytest.mark.parametrize(("account", "cure"), [(None, "--user"), ("root", "--allow-root")])
def test_nothing_runs_with_no_account_or_as_root(status, account, cure):
    ending = status.run(work("true", account=account))
    assert (ending.status, cure in ending.message) == ("FAILED", True)
    assert cure in status.exec(status.start(work(account=account)), "true").end().error


def test_a_job_cannot_start_in_a_folder_that_its_account_may_not_enter(status, open_folder):
    (open_folder / "closed").mkdir(0o700)
    assert "Permission denied" in status.run(as_nobody("true", {"workdir": f"{open_folder}/closed"})).message


def test_a_missing_program_is_called_missing_though_its_path_has_a_closed_folder(status, open_folder):
    (open_folder / "closed").mkdir(0o700)
    job = {"command": ("nonesuch",), "env": {"PATH": f"{open_folder}/closed:/bin"}}
    assert "No such file" in status.run(as_nobody(job=job)).message


@pytest.mark.parametrize("path", ["roots", "new", "new/deeper"])
@pytest.mark.parametrize("stream", ["output", "error"])
def test_output_cannot_write_where_the_account_may_not(status, open_folder, stream, path):
    (open_folder / "roots").write_text("kept")
    assert "Permission denied" in status.run(as_nobody("echo x", {stream: f"{open_folder}/{path}"})).message
    assert [(file.name, file.read_text()) for file in open_folder.iterdir()] == [("roots", "kept")]


def test_a_log_that_has_become_a_link_is_neither_read_nor_written_as_root(status, open_folder):
    (own := open_folder / "own").mkdir()
    os.chown(own, pwd.getpwnam("nobody").pw_uid, -1)
    (secret := open_folder / "secret").write_text("kept")
    secret.chmod(0o600)
    each = status.start(as_nobody("sleep 60", {"workdir": str(own), "output": "out"}))
    assert (own / "out").owner() == "nobody"
    assert status.exec(each, f"ln -sf {secret} out").end().exit.exit_code == 0
    assert "Permission denied" in status.logs(each).end().error
    status.stop(each, 60)
    assert secret.read_text() == "kept"


def test_a_script_cannot_be_read_by_another_account(status):
    owner = status.start(as_nobody(job={"script": "echo $0; sleep 60"}))
    path = status.logs(owner, follow=True).until(b"\n").stdout.decode().strip()
    status.order(owner, other := work(f"cat {path}", account="daemon", chips=[1]))
    assert status.ending(other).exit_code == 1
    assert "Permission denied" in status.log(other)
