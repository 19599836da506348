"""Short commands are run in loops and beside `sbatch`, and nearly all of their time goes on loading modules."""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.builders import name_of

SLOW = {"asyncio", "concurrent", "logging", "shutil", "subprocess", "tempfile"}
"""Of the standard library. The others are all slow, but for those that a test names."""
PROGRAM = """
import atexit, sys
before = set(sys.modules)
atexit.register(lambda: print(*sys.modules.keys() - before, file=sys.stderr))
"""
RESOURCE = {
    "name": name_of("a"),
    "uid": "lab/2",
    "state": "ACTIVE",
    "status": "RUNNING",
    "placement": [{"node": "a", "host": host, "chips": [0]} for host in ("h1", "h2")],
    "history": [{"state": "ACTIVE", "status": "RUNNING", "time": "2027-01-05T09:30:00.000Z"}],
}
SUMMARY = {**RESOURCE, "number": 2, "pool": "gpu", "tier": "spot", "chips": 2, "created": 0, "hostRanges": "h[1-2]"}
PAGE = {"summaries": [SUMMARY], "nextPageToken": ""}
POOL = {"name": "gpu", "runsJobs": True, "hosts": 2, "chips": 1, "kinds": [{"names": "h[1-2]", "count": 2}]}
ANSWERS = {
    "view=summary": PAGE,
    "/summaries": PAGE,
    "/pools": {"pools": [POOL]},
    "/activities": {**RESOURCE, "reason": None, "message": "it runs"},
    "": RESOURCE,
}
"""By a part of the path."""


class Status(BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(next(body for part, body in ANSWERS.items() if part in self.path)).encode())

    def do_POST(self):
        self.do_GET()

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def url():
    with ThreadingHTTPServer(("127.0.0.1", 0), Status) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def slow_modules(url, program, arguments, words):
    """Those that a command loads on its way to printing `words`."""
    variables = {**os.environ, "SLICEQ_URL": url, "SLICEQ_PROJECT": "vision", "SLICEQ_LOCATION": "lab"}
    command = [sys.executable, "-c", PROGRAM + program, *arguments.split()]
    result = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert (result.returncode, words in result.stdout) == (0, True), result.stdout + result.stderr
    loaded = {name.partition(".")[0] for name in result.stderr.split()}
    libraries = {name for name in loaded - sys.stdlib_module_names if not name.startswith(("sliceq", "_"))}
    return (libraries - {"typing_extensions"}) | (loaded & SLOW)  # msgspec loads that one


@pytest.mark.parametrize(
    ("arguments", "words"),
    [("get a", "h[1-2]"), ("list", "h[1-2]"), ("why a", "it runs"), ("submit a --type gpu-1 -- true", name_of("a"))],
)
def test_a_short_command_loads_no_slow_module(url, arguments, words):
    assert slow_modules(url, "from sliceq_cli.main import main; main()", arguments, words) == {"click", "msgspec"}


@pytest.mark.parametrize(
    ("command", "arguments", "words"), [("sbatch", "-G 1 --wrap true", "batch job 2"), ("squeue", "-o %T", "RUNNING")]
)
def test_nor_does_one_of_slurms(url, command, arguments, words):
    program = f"from sliceq_cli.slurm.main import main; main({command!r})"
    assert slow_modules(url, program, arguments, words) == {"msgspec"}
