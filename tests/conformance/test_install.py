import os
import re
import subprocess
import sys
import tomllib

import httpx
import pytest

from sliceq import Client
from sliceq.runtime.ports import free_ports
from tests.conformance.conftest import ROOT
from tests.support.hosts import Hosts, fleet_with_agents
from tests.support.slurm import Shell
from tests.support.up import Up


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


def test_a_light_install_names_only_dependencies_of_the_whole():
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    named = {line for line in (ROOT / "requirements-light.txt").read_text().splitlines() if line[0] not in "#-"}
    assert set() < named < {re.match(r"[\w.-]+", each)[0] for each in dependencies}


@pytest.fixture(scope="module")
def light(tmp_path_factory):
    """The programs of a light install, made as the docs say."""
    programs = tmp_path_factory.mktemp("light") / "bin"
    run(sys.executable, "-m", "venv", programs.parent, cwd=ROOT)
    run(programs / "pip", "install", "--quiet", "--requirement", "requirements-light.txt", cwd=ROOT)
    run(programs / "pip", "install", "--quiet", "--no-deps", ".", cwd=ROOT)
    return programs


@pytest.mark.timeout(600)
def test_a_light_install_has_no_servers_library_and_says_how_to_get_one(light, tmp_path):
    installed = run(light / "pip", "freeze", cwd=tmp_path).lower()
    assert [name for name in ("faust", "grpc", "aiokafka", "aiohttp", "fastapi") if name in installed] == []
    result = subprocess.run([light / "sliceq", "up", "--data", tmp_path], capture_output=True, text=True)
    assert (result.returncode, "pip install ." in result.stderr, "Traceback" in result.stderr) == (1, True, False)


@pytest.mark.timeout(600)
def test_a_light_install_is_enough_for_a_host_and_its_users(light, tmp_path):
    with Up(tmp_path, {"lab": fleet_with_agents(["h1"])}, "--allow-unauthenticated") as up:
        client = Client(up.url, project="vision", location="lab")
        path = f"{tmp_path / 'slurm'}:{light}:{os.defpath}"
        shell = Shell(tmp_path, {"PATH": path, "SLICEQ_URL": up.url, "SLICEQ_PROJECT": "vision"})
        (port,) = free_ports(1)
        with Hosts(client, up.url, tmp_path, "--metrics-port", port, program=[light / "sliceq", "agent"]):
            assert "sliceq_agent_work" in httpx.get(f"http://127.0.0.1:{port}/metrics").text
            shell.output("sliceq submit a --for 10m --wait -- echo hello")
            assert shell.output("sliceq logs a") == "hello\n"
            for command in ("get a", "why a", "list"):
                assert "SUCCEEDED" in shell.output(f"sliceq {command}")
            assert "h1" in shell.output("sliceq host list")
            assert shell.output("sliceq run --type gpu-1 -- echo within") == "within\n"
            shell.output(f"sliceq slurm install {tmp_path / 'slurm'}")
            assert shell.output("sbatch --quiet --wait -o out --wrap 'echo batch'; cat out") == "batch\n"
            assert "wrap" in shell.output("squeue -t all")
            shell.output("sliceq token create ada --project vision --tokens tokens.yaml")
            shell.output(f"sliceq fleet apply {tmp_path}/fleet.yaml")
    shell.output(f"sliceq simulate --fleet {ROOT}/examples/fleet.yaml {ROOT}/examples/jobs.csv")
