"""The state machines draw the same examples in every run, unless `make fuzz` gives them a seed."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]

# Prints a digest of all that each machine asks the core to decide. So few of their examples may meet no literal, so it
# also prints one of many numbers, which are sure to.
PROBE = """
import hashlib
import re

from hypothesis import given, settings, strategies as st
from hypothesis.stateful import run_state_machine_as_test

from tests.support.job_machine import JobMachine
from tests.support.machine import CoreMachine
from tests.support.sharing_machine import SharingMachine


def test_probe(monkeypatch):
    decide = CoreMachine.decide

    def note(self, stimulus):
        digest.update(re.sub("at 0x[0-9a-f]+", "", repr(stimulus)).encode())
        return decide(self, stimulus)

    monkeypatch.setattr(CoreMachine, "decide", note)
    for machine in (CoreMachine, JobMachine, SharingMachine):
        digest = hashlib.sha256()
        run_state_machine_as_test(machine, settings=settings(max_examples=15, stateful_step_count=6))
        print("\\ndigest", digest.hexdigest())


def test_numbers():
    drawn = []

    @settings(max_examples=50)
    @given(st.lists(st.integers(0, 1000), min_size=10))
    def draw(numbers):
        drawn.append(numbers)

    draw()
    print("\\ndigest", hashlib.sha256(repr(drawn).encode()).hexdigest())
"""


@pytest.fixture(scope="module")
def digests(tmp_path_factory):
    folder = tmp_path_factory.mktemp("probe")
    (folder / "test_probe.py").write_text(PROBE)
    (folder / "literals.py").write_text(f"LITERALS = {list(range(100, 300))}")

    def run(*options, hash_seed="1"):
        command = [sys.executable, "-m", "pytest", "-qs", "-p", "tests.conftest", *options]
        environment = {**os.environ, "PYTHONPATH": str(ROOT), "PYTHONHASHSEED": hash_seed}
        output = subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True, check=True)
        found = {line for line in output.stdout.splitlines() if line.startswith("digest ")}
        assert len(found) == 4
        return found

    return run


def test_the_examples_do_not_depend_on_what_was_imported(digests):
    assert digests() == digests("-p", "literals", hash_seed="2")


def test_each_seed_of_the_fuzz_profile_gives_other_examples(digests):
    fuzz = "--hypothesis-profile=fuzz"
    assert digests(fuzz, "--hypothesis-seed=1").isdisjoint(digests(fuzz, "--hypothesis-seed=2"))
