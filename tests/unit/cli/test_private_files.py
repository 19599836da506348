"""The secrets that `token create` and `up` write, and the locks beside them."""

import fcntl
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from click.testing import CliRunner

from sliceq import SliceqError
from sliceq.parsing.tokens import hash_token, read_tokens_file
from sliceq_cli.access.tokens_editor import editing_users
from sliceq_cli.main import cli
from sliceq_cli.stack import data_folder
from sliceq_cli.stack.credentials import own_token


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def token(line):
    return CliRunner().invoke(cli, f"token {line} --tokens tokens.yaml".split(), catch_exceptions=False)


def mode(path):
    return path.stat().st_mode & 0o777


def test_out_puts_the_token_in_a_new_private_file_and_nowhere_else(tmp_path):
    (out := tmp_path / "out").write_text("sliceq_old\n")
    with out.open() as opened_by_another:
        result = token("create ops --operator --out out")
        assert opened_by_another.read() == "sliceq_old\n"
    secret = out.read_text().strip()
    assert (mode(out), secret in result.output) == (0o600, False)
    assert hash_token(secret) in (tmp_path / "tokens.yaml").read_text()


@pytest.mark.parametrize("flags", ["no/folder", "tokens.yaml", "link", "job-key", "out -p a/b"])
def test_a_token_that_cannot_be_kept_or_is_refused_changes_nothing(tmp_path, flags):
    token("create ops --out out")
    (tmp_path / "link").symlink_to("out")
    CliRunner().invoke(cli, ["token", "key", "job-key"], catch_exceptions=False)
    before = {each: each.read_text() for each in tmp_path.iterdir()}
    assert token(f"create ada --out {flags}").exit_code != 0
    assert {each: each.read_text() for each in tmp_path.iterdir()} == before


def test_a_file_that_the_shell_made_for_a_token_becomes_private(tmp_path, monkeypatch):
    with (out := tmp_path / "out").open("w") as redirected:
        out.chmod(0o644)
        monkeypatch.setattr("sys.stdout", redirected)
        cli(["token", "create", "ops", "--tokens", "tokens.yaml"], standalone_mode=False)
    assert (mode(out), out.read_text()[:7]) == (0o600, "sliceq_")


@pytest.mark.timeout(20)
def test_nothing_that_others_can_open_holds_up_a_revocation(tmp_path):
    token("create ada")
    (file := tmp_path / "tokens.yaml").chmod(0o644)
    with editing_users(file):
        assert [each for each in tmp_path.iterdir() if mode(each) & 0o077] == [file]
    with file.open() as itself, (tmp_path / "tokens.yaml.lock").open("w") as as_released:
        for each in (itself, as_released):
            fcntl.flock(each, fcntl.LOCK_EX)
        assert token("revoke ada").exit_code == 0


@pytest.mark.timeout(20)
@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_nor_does_a_lock_that_another_account_made_in_a_shared_folder(tmp_path):
    token("create ada")
    with (tmp_path / ".tokens.yaml.lock").open("w") as lock:
        os.fchown(lock.fileno(), 65534, -1)
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert token("revoke ada").exit_code == 0


def test_edits_at_once_lose_none(tmp_path):
    def add(number):
        with editing_users(tmp_path / "tokens.yaml") as users:
            users[f"u{number}"] = {"projects": ["vision"]}

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(add, range(16)))
    assert len(read_tokens_file(tmp_path / "tokens.yaml").users) == 16


def test_up_keeps_its_token_but_never_brings_back_a_revoked_one(tmp_path):
    file = tmp_path / "tokens.yaml"
    first = own_token(file, tmp_path)
    assert own_token(file, tmp_path) == first
    (user,) = read_tokens_file(file).users
    token(f"revoke {user}")
    second = own_token(file, tmp_path)
    assert [each.hash for each in read_tokens_file(file).users[user].tokens] == [hash_token(second)]
    assert second != first


def test_a_data_folder_as_a_release_left_it_becomes_private(tmp_path):
    (tmp_path / "kafka/log").mkdir(parents=True)
    for name in ("kafka/log/0.log", "lock", "job.key", "agent-token", "tokens.yaml.lock"):
        (tmp_path / name).touch(0o644)
    tmp_path.chmod(0o775)
    with data_folder.taken(tmp_path):
        assert (mode(tmp_path), [each for each in tmp_path.rglob("*") if mode(each) & 0o077]) == (0o755, [])


def test_a_folder_that_is_everyones_is_no_data_folder(tmp_path):
    tmp_path.chmod(0o1777)
    with pytest.raises(SliceqError, match="Every account can write"), data_folder.taken(tmp_path):
        pass
