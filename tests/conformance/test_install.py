import subprocess
import sys

import pytest

from tests.conformance.conftest import ROOT


def run(*command, cwd):
    result = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*")}


@pytest.mark.timeout(600)
@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_installed_outside_the_checkout_the_demo_runs(source, tmp_path):
    requirement = f"git+file://{ROOT}"
    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path, cwd=ROOT)
        (requirement,) = tmp_path.glob("*.whl")
    run(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    run(tmp_path / "venv/bin/pip", "install", "--quiet", requirement, cwd=tmp_path)
    output = run(tmp_path / "venv/bin/sliceq", "demo", cwd=tmp_path)
    assert "ACTIVE" in output
    assert "Done." in output
    (installed,) = tmp_path.glob("venv/lib/*/site-packages/sliceq_status/console/static")
    assert files_in(installed) == files_in(ROOT / "services/status/sliceq_status/console/static") > {"index.html"}
