import re

import pytest

from tests.support.agents import changed, work


def test_a_log_is_followed_until_its_job_is_gone(status, tmp_path):
    each = status.start(work(f"echo one; until [ -e {tmp_path}/go ]; do sleep 0.02; done; echo two >&2"))
    stream = status.logs(each, follow=True).until(b"one")
    (tmp_path / "go").touch()
    assert (stream.end().stdout, stream.exit.exit_code) == (b"one\ntwo\n", 0)


@pytest.mark.parametrize("ends", ["", "; printf end"])
def test_tail_gives_the_last_lines(status, ends):
    status.run(each := work(f"seq 50000{ends}"))
    lines = status.log(each).splitlines(keepends=True)
    assert len(lines) == 50000 + bool(ends)
    for count in (0, 1, 30000, 60000):
        assert status.log(each, tail=count) == "".join(lines[-count:] if count else [])


def test_a_long_log_keeps_its_beginning_and_its_end(status):
    status.run(each := work("echo first; yes | head -c 20000000; echo last"))
    head, dropped, tail = re.split(r"\nsliceq: (\d+) bytes of this log were dropped\n", status.log(each))
    assert head.startswith("first\n")
    assert tail.endswith("last\n")
    assert len(head) + len(tail) <= 2**20
    assert len(head) + int(dropped) + len(tail) == 20_000_011
    cut = status.logs(each).until(b"were dropped\n")
    assert cut.stdout.decode() + status.log(each, after=cut.cursor) == status.log(each)


def test_output_and_error_go_where_the_job_says(status, tmp_path):
    status.run(each := work("echo a; echo b >&2", {"workdir": str(tmp_path), "output": "new/out", "error": "err"}))
    assert [(tmp_path / name).read_text() for name in ("new/out", "err")] == ["a\n", "b\n"]
    assert [status.log(each), status.log(each, stderr=True)] == ["a\n", "b\n"]


def test_a_first_attempt_replaces_its_file_and_later_ones_add_to_it(status, tmp_path):
    (output := tmp_path / "out").write_text("old\n")
    status.run(work("echo one", {"output": str(output)}))
    each = status.start(work("echo two; sleep 60", {"output": str(output)}, attempt=2))
    status.logs(each, follow=True).until(b"two")
    status.stop(each, 60, why_it_stops="RELEASED")
    assert output.read_text() == "one\ntwo\nsliceq: it is being stopped: RELEASED\n"


def test_each_attempt_has_a_log_and_the_latest_is_the_default(status):
    status.run(first := work("echo one"))
    status.run(changed(work("echo two", attempt=2), name=first.name, uid=first.uid))
    assert [status.log(first), status.log(first, attempt=1)] == ["two\n", "one\n"]


def test_an_output_that_is_no_plain_file_is_not_read(status):
    status.run(each := work("true", {"output": "/dev/zero"}))
    assert "no plain file" in status.logs(each).end().error


def test_a_job_whose_output_is_a_pipe_that_nobody_reads_fails(status, tmp_path):
    status.run(work(f"mkfifo {tmp_path}/fifo"))
    ending = status.run(work("true", {"output": f"{tmp_path}/fifo"}))
    assert (ending.status, "cannot write to" in ending.message) == ("FAILED", True)


@pytest.mark.parametrize("in_a_file", [False, True])
def test_a_log_goes_on_after_a_cursor_and_another_log_starts_afresh(status, tmp_path, in_a_file):
    job = {"workdir": str(tmp_path), "output": "out" if in_a_file else None}
    each = status.start(work("echo one; echo two; until [ -e go ]; do sleep 0.02; done; echo three", job))
    status.logs(each, follow=True).until(b"two").close()
    cursor = status.logs(each, tail=0).end().cursor
    (tmp_path / "go").touch()
    assert status.log(each, follow=True, after=cursor) == "three\n"
    status.run(later := changed(work("echo four", job, attempt=2), name=each.name, uid=each.uid))
    assert status.log(later, after=cursor) == ("three\nfour\n" if in_a_file else "four\n")
