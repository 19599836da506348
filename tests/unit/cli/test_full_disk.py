import subprocess
import sys
from pathlib import Path

from sliceq_cli.stack.data_folder import full_disk

LOGGING = """
import logging, structlog
from sliceq.runtime.logs import configure_logs, log_at_once
configure_logs("status")
structlog.get_logger().warning("no answer in time")
logging.warning("nor here")
log_at_once([{"event": "x" * 100_000}])
print("went on")
"""


def test_a_log_line_that_the_disk_refuses_is_no_error():
    with Path("/dev/full").open("w") as full:
        result = subprocess.run([sys.executable, "-c", LOGGING], stderr=full, stdout=subprocess.PIPE, text=True)
    assert result.stdout == "went on\n"


def test_a_disk_is_full_only_if_it_has_no_room(tmp_path):
    assert full_disk(tmp_path) is None
    assert "is full" in full_disk(Path("/proc"))
