"""Schemathesis, against the OpenAPI document of a system of this test's own."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.builders import location, pool
from tests.support.processes import is_ready
from tests.support.system import SERVICES, System

# Generated names would almost never meet a location, so most calls would stop at the first check.
REAL_NAMES = """
[parameters]
"path.project" = "vision"
"path.location" = "lab-a"
"query.waitSeconds" = 0
"""
COMMON = """
[checks]
enabled = false
# Google's other RPCs share paths with ours, and answer UNIMPLEMENTED.
not_a_server_error = { enabled = true, expected-statuses = ["2xx", "4xx", "501"] }
content_type_conformance.enabled = true
response_schema_conformance.enabled = true
"""


@pytest.fixture(scope="module")
def own_system(kafka, tmp_path_factory):
    with System(kafka, tmp_path_factory.mktemp("fuzzed")) as running:
        running.start(*SERVICES)
        client = running.add_location(location({"h100": pool(), "v4": pool(racks={"r": {"hosts": "t[1-4]"}})}), "lab-a")
        client.create("train-7", "h100-8")
        yield running


@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("settings", "flags"),
    [
        pytest.param(
            '[parameters]\n"query.waitSeconds" = 0\n',
            ["--phases=fuzzing", "--max-examples=10"],
            id="any-names",
            marks=pytest.mark.slow,
        ),
        pytest.param(REAL_NAMES, ["--phases=examples,fuzzing", "--max-examples=25"], id="real-names"),
    ],
)
def test_no_input_gets_a_server_error_or_an_undocumented_body(own_system, tmp_path, settings, flags):
    (tmp_path / "schemathesis.toml").write_text(settings + COMMON)
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{own_system.url}/openapi.json", *flags]
    command += ["--seed=1", "--generation-database=none", "--suppress-health-check=all", "--request-timeout=60"]
    command += ["--exclude-path=/sliceq/v1/watch"]  # a stream with no end
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    print(result.stdout)
    assert result.returncode == 0, result.stderr
    assert all(is_ready(url) for url in own_system.urls.values())
