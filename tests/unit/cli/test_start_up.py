"""Short commands are run in loops and beside `sbatch`, and nearly all of their time goes on loading modules."""

import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.builders import name_of

SLOW = {"pydantic", "httpx", "rich", "tenacity", "asyncio", "yaml", "lark", "websockets", "aiokafka", "cryptography"}
PROGRAM = """
import atexit, sys
atexit.register(lambda: print(*sys.modules, file=sys.stderr))
from sliceq_cli.main import main
main()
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


class Status(BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(PAGE if "view=summary" in self.path else RESOURCE).encode())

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


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--help", "submit"),
        ("get a", "h[1-2]"),
        ("list", "h[1-2]"),
        ("submit a --type gpu-1 --for 1h -- true", name_of("a")),
    ],
)
def test_a_short_command_loads_no_slow_library(url, monkeypatch, arguments, words):
    for name, value in {"URL": url, "PROJECT": "vision", "LOCATION": "lab"}.items():
        monkeypatch.setenv(f"SLICEQ_{name}", value)
    result = subprocess.run([sys.executable, "-c", PROGRAM, *arguments.split()], capture_output=True, text=True)
    loaded = set(result.stderr.split())
    assert (result.returncode, words in result.stdout, "click" in loaded) == (0, True, True), result.stderr
    assert loaded & SLOW == set()
