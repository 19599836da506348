"""python -m tests.sabotage [WORDS]: breaks a copy of the scheduler in each way, and exits 1 unless a test notices."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.sabotage.breaks import BREAKS, CORE, ROOT

_TESTS = ["tests/unit/core/policy", "tests/unit/core/placement", "tests/unit/explain", "tests/unit/core"]


def first_failure(file, right, wrong):
    with tempfile.TemporaryDirectory() as copy:
        shutil.copytree(ROOT / "shared", Path(copy, "shared"), ignore=shutil.ignore_patterns("__pycache__"))
        source = Path(copy, CORE, file)
        source.write_text(source.read_text().replace(right, wrong))
        command = [sys.executable, "-m", "pytest", "-qx", "--tb=no", "--hypothesis-profile=first-failure", *_TESTS]
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join([f"{copy}/shared", *sys.path])}
        output = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, check=False).stdout
    return next(iter(re.findall(r"^FAILED \S+?::(\S+)", output, re.MULTILINE)), None)


unnoticed = 0
for name, change in BREAKS.items():
    if " ".join(sys.argv[1:]) in name:
        failure = first_failure(*change)
        unnoticed += failure is None
        print(f"{name}: {failure or 'NOT NOTICED'}", flush=True)
sys.exit(unnoticed > 0)
