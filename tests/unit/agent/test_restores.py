"""Work that began after the export from which sliceq was restored."""

import pytest

from tests.support.agents import changed, work
from tests.support.processes import eventually

JUMP = 1000


def restore(status, export_seq, *ordered):
    status.order(*ordered, seq=export_seq + JUMP, gaps=((export_seq, export_seq + JUMP),))


def chips_out(status):
    return [(each.chip, each.cause, each.lasting) for each in status.calls[-1].health.bad_chips]


@pytest.fixture
def unknown(status, tmp_path):
    export_seq = status.orders.seq
    each = status.start(work(f"until [ -e {tmp_path}/go ]; do sleep 0.02; done; touch {tmp_path}/done", chips=[2, 3]))
    restore(status, export_seq)
    eventually(lambda: chips_out(status) == [(2, "UNKNOWN_WORK", False), (3, "UNKNOWN_WORK", False)])
    yield each
    (tmp_path / "go").touch()
    status.order(gaps=(), is_down=False)


def test_it_keeps_its_chips_until_it_ends_and_the_rest_of_the_host_works(status, unknown, tmp_path):
    assert status.state(unknown) is None
    assert status.run(work("true", chips=[3])).fault.cause == "UNKNOWN_WORK"
    assert status.run(work("true", chips=[0])).status == "SUCCEEDED"
    (tmp_path / "go").touch()
    eventually(lambda: not chips_out(status))
    assert (tmp_path / "done").exists()


def test_with_no_chips_it_keeps_the_whole_host_until_it_ends(status, tmp_path):
    export_seq = status.orders.seq
    each = status.start(work(f"until [ -e {tmp_path}/go ]; do sleep 0.02; done", chips=[]))
    restore(status, export_seq)
    eventually(lambda: status.calls[-1].health.cause == "UNKNOWN_WORK")
    assert status.calls[-1].health.unknown_work == (each.uid,)
    (tmp_path / "go").touch()
    eventually(lambda: not status.calls[-1].health.problem)
    status.order(gaps=())


def test_its_memory_is_not_given_out_again(status, tmp_path):
    export_seq = status.orders.seq
    status.start(work(f"until [ -e {tmp_path}/go ]; do sleep 0.02; done", memory_mib=600))
    restore(status, export_seq)
    status.order(host_memory_mib=1000)
    assert status.run(work("true", chips=[1], memory_mib=400)).status == "SUCCEEDED"
    assert status.calls[-1].health.problem is None
    assert status.run(work("true", chips=[1], memory_mib=401)).fault.cause == "UNKNOWN_WORK"
    assert status.calls[-1].health.cause == "UNKNOWN_WORK"
    (tmp_path / "go").touch()
    eventually(lambda: not status.calls[-1].health.problem)
    status.order(gaps=(), host_memory_mib=0)


def test_setting_the_host_down_ends_it(status, unknown, tmp_path):
    status.order(is_down=True)
    eventually(lambda: not chips_out(status))
    assert not (tmp_path / "done").exists()


def test_its_run_limit_holds(status):
    export_seq = status.orders.seq
    status.start(work("sleep 600", run_seconds=1))
    restore(status, export_seq)
    eventually(lambda: any(call.health.bad_chips for call in status.calls if call.seq == export_seq + JUMP))
    eventually(lambda: not chips_out(status))
    status.order(gaps=())


def test_work_that_ran_at_the_export_keeps_an_extension_that_came_since(status):
    each, export_seq = status.start(work("sleep 1", run_seconds=60)), status.orders.seq
    status.order(changed(each, run_seconds=120))
    status.obeyed()
    restore(status, export_seq, changed(each, run_seconds=0.1))
    assert status.ending(each).status == "SUCCEEDED"
    status.order(gaps=())
