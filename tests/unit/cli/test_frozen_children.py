import signal
import sys

import psutil
import pytest

from sliceq_cli.stack import health
from sliceq_cli.stack.children import Child
from sliceq_cli.stack.health import BUSY_LOOKS, IDLE_LOOKS, Silence
from tests.support.processes import eventually


def after(*looks):
    silence = Silence()
    for look in looks:
        silence = silence.after(answered=look == "answer", working=look == "busy")
    return silence


def test_a_silent_service_is_frozen_soon_if_it_does_nothing_and_late_if_it_works():
    almost = ["idle"] * (IDLE_LOOKS - 1)
    assert after(*almost, "idle").is_frozen
    assert not after(*almost, "answer", *almost, "busy", *almost).is_frozen
    assert not after(*["busy"] * (BUSY_LOOKS - 1)).is_frozen
    assert after(*["busy"] * BUSY_LOOKS).is_frozen


@pytest.fixture
def silent_and_busy(tmp_path, monkeypatch):
    """A child, and the looks that it has not answered."""
    monkeypatch.setattr(health, "_LOOK_SECONDS", 0.01)
    monkeypatch.setattr(health, "BUSY_LOOKS", 10**9)
    looks = []
    command = [sys.executable, "-c", "while True: pass"]
    child = Child("busy", command, tmp_path / "log", answers=lambda: bool(looks.append(None)))
    yield child, looks
    child.process.kill()
    child.await_end()


def test_a_busy_child_is_left_alone_and_a_stopped_one_is_replaced(silent_and_busy):
    child, looks = silent_and_busy
    first = child.process.pid
    eventually(lambda: len(looks) > 2 * IDLE_LOOKS)
    assert not child.kill_if_frozen()
    child.process.send_signal(signal.SIGSTOP)
    eventually(child.kill_if_frozen)
    assert eventually(child.keep_running) == -signal.SIGKILL
    eventually(lambda: child.keep_running() or child.process.pid != first)
    assert not psutil.pid_exists(first)
