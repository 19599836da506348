"""A request's orders never overlap, however quickly they follow one another. The programs are real."""

import asyncio
import contextlib
import os
import signal
import subprocess
import time

import pytest
from msgspec.structs import replace

from sliceq.log.kafka.partition_loop import Ownership
from sliceq.model.fleet import Fleet, Maintenance
from sliceq.model.resource import Action, Order
from sliceq_provisioner import programs
from sliceq_provisioner.drivers import FAILURES, Drivers
from tests.support.builders import name_of
from tests.support.lab import Lab
from tests.support.processes import eventually, is_gone

HANGS_ON_START = """#!/bin/sh
[ "$1" = start ] || exit 0
sleep 200 &
echo $! > "$0.tmp"; mv "$0.tmp" "$0.child"
wait
"""


def with_attempt(resource, **changes):
    return replace(resource, current_attempt=replace(resource.current_attempt, **changes))


class Rig:
    """A kill takes effect only at `let_die`, as with a program that is stuck in the kernel for a while."""

    def __init__(self, folder, monkeypatch):
        self.spawned, self.overlaps, self.reports, self.dying = [], [], [], []
        self.while_spawning = lambda: None
        self._kills_wait = True
        self._child_file = folder / "any.child"
        (folder / "any").write_text(HANGS_ON_START)
        (folder / "any").chmod(0o755)
        lab = Lab(by_hand=True)
        lab.ask("a")
        self.resource = lab.location.resources[name_of("a")]
        ownership = Ownership(asyncio.Event())
        ownership.prove(float("inf"))
        self.drivers = Drivers(folder, ownership, self.reports.append)
        self._popen = subprocess.Popen
        monkeypatch.setattr(subprocess, "Popen", self._spawn)
        monkeypatch.setattr(programs, "signal_group", self._kill)

    def _spawn(self, arguments, **options):
        process = self._popen(arguments, **options)
        if arguments[-1] in ("start", "stop"):
            self.overlaps += [(arguments[-1], action) for action, pid in self.spawned if not is_gone(pid)]
            self.spawned.append((arguments[-1], process.pid))
            self.while_spawning()
        return process

    def _kill(self, leader, _number):
        self.dying.append(leader)
        if not self._kills_wait:
            self.let_die()

    def let_die(self):
        self._kills_wait = False
        while self.dying:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.dying.pop(), signal.SIGKILL)

    def order(self, seq, action):
        self.drivers.follow(self.resource.name, with_attempt(self.resource, order=action and Order(seq, action)))

    def child_of_the_start(self):
        eventually(self._child_file.exists)
        return int(self._child_file.read_text())

    async def begin_a_start(self, action=Action.START):
        self.order(1, action)
        await until(self._child_file.exists)
        await settle()

    async def check_only_the_last_order_ends(self, seq):
        await settle()
        self.let_die()
        await until(lambda: self.reports)
        assert self.overlaps == []
        assert [(report.order, report.failed_hosts) for report in self.reports] == [(seq, ())]
        eventually(lambda: is_gone(self.child_of_the_start()), 10)


async def settle():
    """Lets every task go as far as it can without a process or a timer."""
    for _ in range(100):
        await asyncio.sleep(0)


async def until(probe):
    deadline = time.monotonic() + 60
    while not probe():
        assert time.monotonic() < deadline
        await asyncio.sleep(0.01)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
async def rig(tmp_path, monkeypatch):
    made = Rig(tmp_path, monkeypatch)
    yield made
    made.dying += [pid for action, pid in made.spawned if action == "start"]
    made.let_die()
    await made.drivers.close()


pytestmark = pytest.mark.anyio


async def test_a_stop_waits_for_the_start_that_it_undoes(rig):
    await rig.begin_a_start()
    rig.order(2, Action.STOP)
    await rig.check_only_the_last_order_ends(2)


@pytest.mark.parametrize("second_has_begun", [True, False])
async def test_a_third_order_waits_for_the_first_too(rig, second_has_begun):
    await rig.begin_a_start(Action.RESET)
    rig.order(2, Action.RESET)
    if second_has_begun:
        await settle()
    rig.order(3, Action.STOP)
    await rig.check_only_the_last_order_ends(3)


async def test_a_stop_waits_for_a_start_that_a_notice_without_an_order_cut_short(rig):
    await rig.begin_a_start()
    rig.order(2, None)
    await settle()
    assert rig.dying
    rig.order(3, Action.STOP)
    await rig.check_only_the_last_order_ends(3)


async def test_a_stop_waits_for_a_start_that_is_being_killed_for_its_timeout(rig):
    rig.resource = with_attempt(rig.resource, driver=replace(patient := rig.resource.driver, timeout_seconds=0.01))
    await rig.begin_a_start()
    await until(lambda: rig.dying)
    rig.resource = with_attempt(rig.resource, driver=patient)
    rig.order(2, Action.STOP)
    await rig.check_only_the_last_order_ends(2)


async def test_a_start_that_is_replaced_as_it_is_spawned_is_killed_with_its_children(rig):
    def replace_the_start():
        rig.while_spawning = lambda: None
        rig.child_of_the_start()
        rig.order(2, Action.STOP)

    rig.while_spawning = replace_the_start
    rig.order(1, Action.START)
    await until(lambda: rig.spawned)
    await rig.check_only_the_last_order_ends(2)


@pytest.mark.parametrize("next_action", [None, Action.STOP])
async def test_close_waits_for_a_start_that_is_being_killed_and_begins_nothing_more(rig, next_action):
    await rig.begin_a_start()
    rig.order(2, next_action)
    await settle()
    closing = asyncio.create_task(rig.drivers.close())
    await settle()
    assert not closing.done()
    rig.let_die()
    await closing
    assert [(action, is_gone(pid)) for action, pid in rig.spawned] == [("start", True)]
    assert rig.reports == []


async def test_a_start_that_is_being_killed_holds_up_no_other_request(rig):
    await rig.begin_a_start()
    rig.order(2, Action.STOP)
    other = with_attempt(replace(rig.resource, name=name_of("b")), order=Order(3, Action.STOP))
    rig.drivers.follow(other.name, other)
    await until(lambda: rig.reports)
    assert [report.name for report in rig.reports] == [other.name]


@pytest.mark.parametrize(("end", "counted"), [("2000-01-02T00:00:00Z", 1), ("8000-01-01T00:00:00Z", 0)])
async def test_a_failure_on_a_host_in_maintenance_adds_to_no_alert(rig, tmp_path, end, counted):
    (tmp_path / "any").write_text("#!/bin/sh\nexit 1\n")
    fleet = Fleet(0, {}, maintenance={"fans": Maintenance(("h1",), "2000-01-01T00:00:00Z", end)})
    failures = FAILURES.labels("lab", "gpu", Action.STOP)
    before = failures.collect()[0].samples[0].value
    rig.drivers.follow(rig.resource.name, with_attempt(rig.resource, order=Order(1, Action.STOP)), fleet)
    await until(lambda: rig.reports)
    assert failures.collect()[0].samples[0].value - before == counted
