"""gcloud is run only where it can reach nothing else: in a network namespace with just loopback."""

import subprocess
import sys
from pathlib import Path

import pytest

from sliceq_cli.stack.kafka_install import kafka_jars


@pytest.mark.timeout(900)
@pytest.mark.slow
def test_gcloud_manages_queued_resources(tmp_path):
    kafka_jars()  # fetched while there is a network
    namespace = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if subprocess.run([*namespace, "true"]).returncode != 0:
        pytest.skip("this system does not allow a network namespace")
    inside = [sys.executable, "-m", "pytest", "--timeout=800", f"--basetemp={tmp_path / 'inside'}"]
    result = subprocess.run(
        [*namespace, *inside, Path(__file__).with_name("in_namespace.py")], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
