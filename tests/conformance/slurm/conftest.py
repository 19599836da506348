import subprocess
from pathlib import Path

import pytest

from tests.conformance.test_torchrun import PYTORCH
from tests.support.slurm import agents_pool, lab

HOSTS = ["127.0.0.2", "127.0.0.3"]
SCRIPTS = Path(__file__).parents[3] / "scripts"


@pytest.fixture(scope="package")
def gpus(system, tmp_path_factory):
    """Two hosts, each with four GPUs and eight cores for work that needs none."""
    pools = {
        "a100": agents_pool(HOSTS, 4, notice=12, attributes={"nvlink": "true"}),
        "cpu": agents_pool(HOSTS, 8, notice=2, chip="cpu"),
    }
    with lab(system, tmp_path_factory.mktemp("lab"), **pools) as shell:
        yield shell


@pytest.fixture(scope="session")
def clients():
    """The folder of their programs."""
    pytorch = subprocess.check_output([SCRIPTS / "need-conda", PYTORCH], text=True).strip()
    command = [SCRIPTS / "need-pip", f"{pytorch}/python", Path(__file__).with_name("clients.txt")]
    return subprocess.check_output(command, text=True).strip()
