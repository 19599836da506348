import msgspec
import pytest

from sliceq.hosts.relay import Channel, Exit, Signal, Use, Window
from tests.support.agents import work
from tests.support.processes import WITH_A_DAEMON, eventually, is_gone


@pytest.fixture
def running(status, tmp_path):
    return status.start(work("sleep 60", {"env": {"A": "job"}, "workdir": str(tmp_path)}, variables={"C": "grant"}))


def test_a_command_has_the_jobs_folder_and_variables(status, running, tmp_path):
    stream = status.exec(running, "echo $A $B $C $(pwd); echo oh >&2; exit 4", env={"B": "own", "C": "own"}).end()
    assert (stream.stdout, stream.stderr) == (f"job own grant {tmp_path}\n".encode(), b"oh\n")
    assert stream.exit == Exit(exit_code=4)


def test_a_command_can_do_without_the_jobs_variables(status, running):
    assert status.exec(running, "echo [$A] $C", without_job_env=True).end().stdout == b"[] grant\n"


def test_a_signal_goes_to_the_job_or_to_the_commands_of_exec_as_asked(status):
    traps = "trap 'echo one' USR1; trap 'echo two; exit' USR2; echo ready; while :; do sleep 1 & wait; done"
    status.start(each := work(traps))
    log, command = status.logs(each, follow=True).until(b"ready"), status.exec(each, traps).until(b"ready")
    assert status.exec(each, "", signal=Signal(name="USR1", to_job=True)).end().exit == Exit(exit_code=0)
    status.exec(each, "", signal=Signal(name="USR2", to_execs=True)).end()
    assert command.end().stdout == b"ready\ntwo\n"
    assert log.until(b"one").stdout == b"ready\none\n"


def test_a_command_with_a_key_outlives_its_stream_and_is_resumed(status, running, tmp_path):
    status.exec(running, "echo ready; read word; echo $word; exit 3", key="k").until(b"ready").close()
    resumed = status.exec(running, "", resume="k")
    resumed.send(Channel.STDIN, b"back\n")
    assert (resumed.end().stdout, resumed.exit) == (b"back\n", Exit(exit_code=3))
    assert status.exec(running, "", resume="unknown").end().exit == Exit(exit_code=1)


def test_input_reaches_it_whole(status, running):
    stream, data = status.exec(running, "cat"), bytes(range(256)) * 1000
    for _ in range(12):
        stream.send(Channel.STDIN, data)
    stream.send(Channel.STDIN_CLOSED)
    assert stream.end().stdout == data * 12


def test_a_command_that_leaves_its_input_unread_still_says_how_it_ended(status, running):
    stream = status.exec(running, "head -c 1; exit 2")
    stream.send(Channel.STDIN, b"x" * 500_000)
    assert (stream.end().stdout, stream.exit) == (b"x", Exit(exit_code=2))


def test_a_terminal_has_a_size_and_takes_control_c(status, running):
    stream = status.exec(running, "stty size; read _; stty size; exec sleep 60", terminal=Window(rows=24, columns=80))
    stream.until(b"24 80").send(Channel.RESIZE, b'{"rows": 50, "columns": 132}')
    stream.send(Channel.STDIN, b"\n")
    stream.until(b"50 132").send(Channel.STDIN, b"\x03")
    assert stream.end().exit == Exit(signal=2)


def test_a_signal_reaches_it_and_nonsense_does_not(status, running):
    stream = status.exec(running, "echo ready; exec sleep 60").until(b"ready")
    for channel, payload in [(Channel.SIGNAL, b"\xff"), (Channel.RESIZE, b"{"), (99, b""), (Channel.SIGNAL, b"USR1")]:
        stream.send(channel, payload)
    assert stream.end().exit == Exit(signal=10)


def test_a_command_that_cannot_start_says_why(status, running):
    assert "cannot run 'nonesuch'" in status.exec(running, command=("nonesuch",)).end().error


def test_all_that_it_started_dies_when_its_stream_closes(status, running):
    stream = status.exec(running, WITH_A_DAEMON).until(b"\n")
    stream.close()
    eventually(lambda: all(is_gone(int(pid)) for pid in stream.stdout.split()))
    assert not status.state(running).gone


def test_work_with_no_job_is_gone_only_with_its_commands(status):
    stream = status.exec(each := status.start(work()), f"trap '' TERM; {WITH_A_DAEMON}").until(b"\n")
    status.stop(each, 0.1)
    assert all(is_gone(int(pid)) for pid in stream.stdout.split())
    assert stream.end().exit == Exit(signal=9)
    assert "not running" in status.exec(each, "true").end().error


def test_the_use_of_cores_is_measured(status):
    each = status.start(work("while :; do :; done", is_cpu=True))

    def use():
        return msgspec.json.decode(status.ask(use=each.id).end().stdout, type=Use)

    assert eventually(lambda: any(chip.utilization and chip.memory_bytes for chip in use().chips))
