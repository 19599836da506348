"""`up --this-host` starts once with the date two days ahead, for Kafka and the agent too, and is then put right."""

import time
from contextlib import contextmanager

from sliceq import Client
from sliceq_agent.hardware import this_machine
from tests.chaos.exposed_site import find_libfaketime
from tests.support.processes import SLICEQ, eventually, sliceq
from tests.support.up import Up

ONE_CHIP = f"{this_machine().pool}-1"


def two_days_ahead(folder):
    program, library = folder / "sliceq", find_libfaketime()
    assert library, "install Debian's faketime"
    only_the_date = "FAKETIME_DONT_FAKE_MONOTONIC=1 FAKETIME_FORCE_MONOTONIC_FIX=0 NO_FAKE_STAT=1"
    program.write_text(f'#!/bin/sh\nLD_PRELOAD={library} FAKETIME=+2d {only_the_date} exec {SLICEQ} "$@"\n')
    program.chmod(0o755)
    return program


@contextmanager
def system(folder, program=SLICEQ):
    """Jobs outlive it."""
    with Up(folder, None, "--this-host", program=program) as up, Client() as client:
        try:
            yield client
        finally:
            up.process.terminate()
            up.process.wait(60)


def test_no_job_ends_early_and_all_is_as_usual_afterwards(tmp_path):
    def submit(name, script, **options):
        client.submit_job(name, ONE_CHIP, ["sh", "-c", script], workdir=tmp_path, **options)

    def outcome(name):
        return client.wait_for_end(name, timeout=60).outcome.status

    with system(tmp_path) as client:
        submit("long", "timeout 200 sh -c 'until [ -e go ]; do sleep 0.1; done'", max_run=3600)
        ends_at = client.wait("long", timeout=60).ends_at
    with system(tmp_path, two_days_ahead(tmp_path)) as client:
        assert client.update("long", priority=1).state == "ACTIVE"
        submit("meanwhile", "true", after="long")
        assert client.get("meanwhile").create_time.timestamp() > time.time() + 86400
    with system(tmp_path) as client:
        assert (client.get("long").state, client.get("long").ends_at) == ("ACTIVE", ends_at)
        (tmp_path / "go").touch()
        submit("brief", "sleep 100", max_run=1)
        assert [outcome(name) for name in ("long", "meanwhile", "brief")] == ["SUCCEEDED", "SUCCEEDED", "TIMED_OUT"]
        assert all(each.history[-1].time.timestamp() <= time.time() for each in client.list())
        assert b"stop" not in b"".join(client.logs("long"))
        eventually(lambda: sliceq("replay", "--verify").returncode == 0)
