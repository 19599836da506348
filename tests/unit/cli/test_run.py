import signal
import time
from datetime import UTC, datetime, timedelta

import pytest

from sliceq import ResourceView
from sliceq_cli.jobs.environment import exported
from sliceq_cli.jobs.run import relay, timeouts
from sliceq_cli.jobs.run.job import Job
from tests.support.processes import eventually

NOW = datetime(2027, 1, 5, tzinfo=UTC)


@pytest.mark.parametrize("heartbeat", [1, 60, 86_400])
def test_a_keeper_gives_up_on_run_before_sliceq_does(heartbeat):
    assert timeouts.silence(heartbeat) < heartbeat - heartbeat / timeouts.RENEWALS_PER_TIMEOUT
    assert timeouts.silence(heartbeat) < timeouts.stop_timeout(heartbeat) <= 600
    assert timeouts.silence(heartbeat, notice=30) < 30


@pytest.mark.parametrize(
    ("reason", "left", "clock_error", "grace"),
    [
        ("RELEASED", 45, 0, 10),
        ("PREEMPTED", 30, 0, 28),
        ("PREEMPTED", 30, -500, 28),
        ("RELEASED", 45, 40, 3),
        ("RELEASED", None, 0, 1),
    ],
)
def test_the_kill_comes_before_the_chips_go(reason, left, clock_error, grace):
    details = {"history": [{"state": "SUSPENDING", "time": NOW}], "deadline": left and NOW + timedelta(seconds=left)}
    resource = ResourceView(name="n", uid="u", state="SUSPENDING", attempt=1, reason=reason, **details)
    assert timeouts.grace(resource, 1, NOW + timedelta(seconds=clock_error)) == grace


def test_a_keeper_needs_no_word_from_sliceq_and_kills_a_command_that_will_not_stop(tmp_path):
    job = Job(silence=2)
    job.start_here(["sh", "-c", 'trap "" TERM; touch "$UP"; sleep 600'], {"UP": str(tmp_path / "up")})
    (part,) = job.parts
    eventually((tmp_path / "up").exists)
    job.send(signal.SIGTERM)
    time.sleep(2.5)
    assert part.status() is None
    job.kill_in(0)
    assert (eventually(part.status), part.may_still_run) == (137, False)


def test_credentials_and_this_logins_own_variables_stay_here():
    kept = {"PATH": "/opt/bin", "HF_TOKEN": "theirs", "SLICEQ_PROJECT": "vision"}
    own = dict.fromkeys(["SLICEQ_TOKEN", "SLICEQ_KAFKA_PASSWORD", "SSH_AUTH_SOCK", "HOME"], "x")
    assert exported({**kept, **own, "SLICEQ_URL": "https://user:password@sliceq"}) == kept


def test_lines_come_whole_however_they_were_cut():
    assert list(relay.lines([b"a", b"b\nc\r\n5%\r", b"end"])) == [b"ab\n", b"c\r\n", b"5%\r", b"end\n"]


@pytest.mark.parametrize(("mode", "status"), [(0o755, 7), (0o644, 126), (None, 127)])
def test_a_script_with_no_first_line_ends_as_it_would_in_a_shell(tmp_path, mode, status):
    if mode:
        (tmp_path / "script").write_text('exit "$1"\n')
        (tmp_path / "script").chmod(mode)
    job = Job(silence=20)
    job.start_here([str(tmp_path / "script"), "7"], {})
    assert eventually(job.parts[0].status) == status
