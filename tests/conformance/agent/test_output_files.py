"""A teammate who can write to a job's folder gets none of its owner's other files."""

import os
import pwd

import pytest

from tests.conformance.agent.conftest import needs_root
from tests.support.agents import running_agent, work

pytestmark = needs_root

OWNER, TEAMMATE = "nobody", "daemon"


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    with running_agent(tmp_path_factory.mktemp("agent"), user=OWNER) as running:
        yield running


def give(path, account):
    os.lchown(path, pwd.getpwnam(account).pw_uid, pwd.getpwnam(account).pw_gid)
    return path


def link(path, target, account=TEAMMATE):
    path.symlink_to(target)
    return give(path, account)


def private_file(path):
    path.write_text("secret\n")
    path.chmod(0o600)
    return give(path, OWNER)


@pytest.fixture
def shared(open_folder):
    (folder := open_folder / "shared").mkdir()
    folder.chmod(0o777)
    return folder


@pytest.fixture
def secret(open_folder):
    (home := open_folder / "home").mkdir(0o700)
    return private_file(give(home, OWNER) / "out")


def job(shared, shell="echo mine", output="logs/out", **more):
    return work(shell, {"workdir": str(shared), "output": output, **more})


def a_link(out, secret):
    out.unlink()
    link(out, secret)


def a_hard_link(out, secret):
    out.unlink()
    out.hardlink_to(secret)


def a_linked_folder(out, secret):
    secret.chmod(0o644)
    out.parent.rename(out.parent.with_name("aside"))
    link(out.parent, secret.parent)


def a_moved_file(out, secret):
    secret.rename(out)


def a_file_with_its_inode(out, secret):
    inode = out.stat().st_ino
    out.unlink()
    made = (private_file(out.with_name(str(number))) for number in range(1000))
    if (reused := next((each for each in made if each.stat().st_ino == inode), None)) is None:
        pytest.skip("this file system does not reuse inode numbers")
    reused.rename(out)


SWAPS = [a_link, a_hard_link, a_linked_folder, a_moved_file, a_file_with_its_inode]


@pytest.mark.parametrize("swap", SWAPS)
def test_nobody_is_served_a_file_that_took_the_logs_place(agent, shared, secret, swap):
    agent.status.run(each := job(shared))
    assert agent.status.log(each) == "mine\n"
    swap(shared / "logs/out", secret)
    for for_owner in (False, True):
        answer = agent.status.logs(each, for_owner=for_owner).end()
        assert (answer.stdout, "no longer the file that the job opened" in answer.error) == (b"", True)


@pytest.mark.parametrize("swap", SWAPS)
def test_where_the_job_recorded_no_file_only_its_owner_follows_links(agent, shared, secret, swap):
    agent.status.run(each := job(shared))
    for record in agent.data.glob("work/*/*.outputs"):
        record.unlink()
    assert agent.status.log(each) == "mine\n"
    swap(shared / "logs/out", secret)
    answer = agent.status.logs(each).end()
    assert (answer.stdout, "only the job's owner" in answer.error) == (b"", True)
    assert agent.status.log(each, for_owner=True) == "secret\n"


@pytest.mark.parametrize("through_own_link", [False, True])
def test_a_job_does_not_write_through_a_teammates_link(agent, shared, secret, through_own_link):
    link(shared / "planted", secret)
    link(shared / "own", "planted", OWNER)
    ending = agent.status.run(job(shared, output="own" if through_own_link else "planted"))
    assert (ending.status, "a link that another account made" in ending.message) == ("FAILED", True)
    assert secret.read_text() == "secret\n"


@pytest.mark.parametrize("swap", [a_hard_link, a_linked_folder])
def test_a_file_that_was_linked_in_before_the_job_is_for_its_owner(agent, shared, secret, swap):
    (shared / "logs").mkdir()
    (shared / "logs/out").touch()
    swap(shared / "logs/out", secret)
    agent.status.run(each := job(shared, append=True))
    assert "only the job's owner" in agent.status.logs(each).end().error
    assert agent.status.log(each, for_owner=True) == "secret\nmine\n"


def test_a_planted_workdir_is_a_link_too(agent, shared, secret):
    agent.status.run(each := job(link(shared / "run", secret.parent), output="out", append=True))
    assert "only the job's owner" in agent.status.logs(each).end().error


def test_of_a_private_file_others_get_only_what_the_job_added(agent, shared, secret):
    secret.rename(shared / "out")
    agent.status.run(each := job(shared, output="out", append=True))
    cursor = agent.status.logs(each).end().cursor.rpartition("-")[0]
    for options in ({}, {"tail": 5}, {"after": f"{cursor}-0"}, {"after": f"{cursor}-999"}, {"after": "other"}):
        assert agent.status.log(each, **options) == "mine\n"


@pytest.mark.parametrize("maker", [OWNER, "root"])
def test_the_owners_and_the_systems_links_work_for_all(agent, shared, maker):
    (shared / "real").mkdir()
    give(shared / "real", OWNER)
    link(shared / "logs", "real", maker)
    link(shared / "real/out", "../real/latest", maker)
    agent.status.run(each := job(shared))
    assert agent.status.log(each) == (shared / "real/latest").read_text() == "mine\n"


def test_sliceqs_own_lines_go_only_to_the_file_that_the_job_opened(agent, shared, secret):
    each = agent.status.start(job(shared, "sleep 60"))
    a_link(shared / "logs/out", secret)
    agent.status.stop(each, 60, why_it_stops="RELEASED")
    assert secret.read_text() == "secret\n"
