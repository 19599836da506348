"""What can be checked of the image without a Docker engine."""

import json
import re
import shutil
import sys
import zipfile

from tests.conformance.conftest import ROOT
from tests.conformance.deploy.machine import DEPLOY, ENTRYPOINT, output_of, run

DOCKERFILE = (DEPLOY / "Dockerfile").read_text()


def last(instruction):
    return re.findall(rf"^{instruction} (.*)", DOCKERFILE, re.MULTILINE)[-1]


def test_the_image_runs_sliceq_as_the_user_that_it_creates():
    assert int(last("USER")) > 0
    assert f"useradd --uid {last('USER')} " in DOCKERFILE
    assert json.loads(last("ENTRYPOINT")) == ["tini", "--", *ENTRYPOINT]


def test_the_build_context_holds_all_that_the_wheel_needs(tmp_path):
    context = tmp_path / "src"
    context.mkdir()
    for name in re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE):
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, context / name)
    (pins,) = re.findall(r"--constraint /src/(\S+)", DOCKERFILE)
    output_of(run(sys.executable, "-m", "pip", "wheel", "--no-deps", "-c", context / pins, "-w", tmp_path, context))
    (wheel,) = tmp_path.glob("*.whl")
    packages = {name.partition("/")[0] for name in zipfile.ZipFile(wheel).namelist() if name.endswith(".py")}
    assert packages == {
        "sliceq",
        "sliceq_cli",
        "sliceq_slurm",
        *(each.name for each in ROOT.glob("services/*/sliceq_*")),
    }
