"""Notices, limits, and that nothing of a job is left."""

import time
from math import inf

import pytest

from sliceq.hosts.messages import Ending
from sliceq_agent.keeping.ipc import Deadlines
from sliceq_agent.keeping.stopping import renewed, schedule
from tests.support.agents import changed, work
from tests.support.processes import eventually, is_gone

WAITS = "echo ready; while :; do sleep 1 & wait; done"  # a sleep may start too late for SIGTERM
DAEMON = "(setsid sh -c 'trap \"\" TERM; echo $$ ready; exec sleep 60' &)"


def ready(status, each):
    status.start(each)
    return status.logs(each, follow=True).until(b"ready").stdout.split()


def test_a_job_is_told_to_stop_and_why(status):
    ready(status, each := work(f"trap 'echo saved; exit 3' TERM; {WAITS}"))
    assert status.stop(each, 60, why_it_stops="PREEMPTED") == Ending(status="CANCELLED", exit_code=3)
    assert status.log(each) == "ready\nsliceq: it is being stopped: PREEMPTED\nsaved\n"


def test_a_job_that_ignores_sigterm_is_killed_at_the_deadline(status):
    ready(status, each := work(f"trap '' TERM; {WAITS}"))
    assert status.stop(each, 0.1) == Ending(status="CANCELLED", signal=9)


def test_a_program_has_its_notice_although_its_shell_has_died(status):
    ready(status, each := work(f"sh -c \"trap 'sleep 0.4; echo saved; exit' TERM; {WAITS}\"; true"))
    assert status.stop(each, 60) == Ending(status="CANCELLED", signal=15)
    assert status.log(each).endswith("saved\n")


def test_a_daemon_is_gone_before_its_job_is(status, tmp_path):
    each = work(f"{DAEMON}; until [ -e {tmp_path}/go ]; do sleep 0.02; done")
    daemon = int(ready(status, each)[0])
    (tmp_path / "go").touch()
    assert status.ending(each).status == "SUCCEEDED"
    assert is_gone(daemon)


def test_what_is_no_longer_ordered_is_gone_before_anything_starts(status):
    daemon = int(ready(status, work(f"{DAEMON}; sleep 60"))[0])
    assert status.run(work(f"test ! -e /proc/{daemon}", chips=[5])).status == "SUCCEEDED"


def test_the_run_limit_holds_with_no_order_to_stop(status):
    ready(status, each := work(f"trap 'echo warned' USR1; {WAITS}", {"signal": "USR1", "signal_before_seconds": 3600}))
    status.order(changed(each, run_seconds=1, notice_seconds=60))
    assert status.ending(each) == Ending(status="CANCELLED", signal=15)
    assert status.log(each) == "ready\nwarned\nsliceq: it has reached its run limit\n"


@pytest.mark.parametrize(("old", "new", "kept"), [(100, 900, 900), (100, 20, 50), (None, 20, 50), (30, 20, 30)])
def test_a_limit_that_is_moved_into_the_past_leaves_the_notice(old, new, kept):
    assert renewed(Deadlines(limit=old), Deadlines(limit=new), now=50).limit == kept


def test_the_host_says_when_the_time_is_over_and_so_of_work_with_no_job(status):
    job = work(f"trap '' TERM; {WAITS}", run_seconds=0.3, notice_seconds=60)
    no_job = work(chips=[1], run_seconds=0.3)
    status.order(job, no_job)
    assert not eventually(lambda: (state := status.state(job)) and state.time_over and state).gone
    assert status.ending(no_job) is None
    assert status.state(no_job).time_over


def test_a_reset_keeps_the_log(status, tmp_path):
    in_log = work(f"echo run; {WAITS}")
    in_file = work(f"echo run; {WAITS}", {"output": f"{tmp_path}/out"}, chips=[1])
    status.order(in_log, in_file)
    for each in (in_log, in_file):
        status.logs(each, follow=True).until(b"ready")
    status.order(*(again := [changed(each, id=f"{each.id}-reset") for each in (in_log, in_file)]))
    for each in again:
        status.started(each)
        eventually(lambda each=each: status.log(each).count("run\nready\n") == 2)


def test_a_reset_does_not_renew_the_limit(status):
    each = status.start(work(WAITS))
    time.sleep(0.7)
    assert (
        status.run(changed(each, id="after-a-reset", run_seconds=0.6, job=work("sleep 0.5").job)).status == "CANCELLED"
    )


def test_a_job_that_stops_its_keeper_does_not_outlive_its_limit(status):
    assert status.run(work("kill -STOP $PPID; sleep 60", run_seconds=0.2)) == Ending(status="CANCELLED", signal=15)


def test_a_warning_comes_before_the_sigterm_of_a_notice(status):
    ready(status, each := work(f"trap 'exit 5' USR1; {WAITS}", {"signal": "USR1", "signal_before_seconds": 0.5}))
    assert status.stop(each, 60) == Ending(status="CANCELLED", exit_code=5)


def test_work_with_no_job_is_there_until_it_is_told_to_stop(status):
    assert status.stop(status.start(work()), 60) is None


def test_work_whose_cores_do_nothing_is_warned_and_then_idle(status):
    idle = work("sleep 60", is_cpu=True, idle_seconds=0.2, notice_seconds=0.1)
    unmeasured = work("sleep 60", idle_seconds=0.2)
    status.order(idle, unmeasured)
    eventually(lambda: (state := status.state(idle)) and state.idle)
    assert "its chips have done nothing for 0.2s" in status.log(idle)
    assert not eventually(lambda: status.state(unmeasured)).idle


@pytest.mark.parametrize(
    ("deadlines", "told", "warning", "due"),
    [
        ({}, inf, None, (inf, inf, inf)),
        ({"limit": 1000, "notice_seconds": 30}, inf, None, (inf, 1000, 1030)),
        ({"limit": 1000}, inf, 120, (880, 1000, 1000)),
        ({"limit": 100}, inf, 120, (50, 100, 100)),
        ({"kill": 530}, 500, None, (inf, 500, 530)),
        ({"kill": 530}, 500, 5, (500, 505, 530)),
        ({"kill": 530}, 500, 120, (500, 515, 530)),
        ({"limit": 1000, "kill": 930}, 900, 120, (880, 900, 930)),
    ],
)
def test_the_times_of_the_warning_sigterm_and_sigkill(deadlines, told, warning, due):
    assert schedule(Deadlines(**deadlines), 0, told, warning) == due
