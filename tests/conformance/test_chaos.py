import subprocess
import sys
from pathlib import Path

import pytest

from tests.chaos.exposed_site import find_libfaketime


@pytest.mark.timeout(900)
@pytest.mark.slow
@pytest.mark.skipif(not find_libfaketime(), reason="needs Debian's faketime")
def test_a_short_run_of_faults_with_agents_breaks_no_guarantee():
    """In a process of its own, since it enters namespaces. It fails too if little work was done."""
    command = [sys.executable, "-m", "tests.chaos", "faults", "--count=30", "--no-upgrade"]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    figures = dict(line.split(": ", 1) for line in result.stdout.splitlines() if ": " in line)
    assert (figures["faults"], figures["violations"]) == ("30", "0")
    assert min(int(figures[name]) for name in ("grants", "driver calls", "attempts that ran")) > 0
