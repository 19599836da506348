"""`wait`, against a status that hangs or whose news changes nothing that is shown."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from click.testing import CliRunner

from sliceq_cli.main import cli
from tests.support.builders import name_of


@pytest.fixture
def wait():
    """Status gives the states in turn, and then an answer that is never complete, though it never falls silent."""
    over, answers = threading.Event(), []

    class Status(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            if answers:
                self.wfile.write(json.dumps(answers.pop(0)).encode())
                return
            while not over.wait(0.05):
                self.wfile.write(b" ")

        def log_message(self, *_):
            pass

    def wait_(states, timeout):
        answers.extend({"name": name_of("a"), "uid": "lab/2", "state": s, "seq": n} for n, s in enumerate(states))
        url = f"http://127.0.0.1:{server.server_port}"
        return CliRunner().invoke(cli, ["wait", name_of("a"), "--url", url, "--timeout", timeout])

    with ThreadingHTTPServer(("127.0.0.1", 0), Status) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield wait_
        over.set()
        server.shutdown()


def test_no_line_is_repeated(wait):
    result = wait(["ACCEPTED", "ACCEPTED", "PROVISIONING", "PROVISIONING", "ACTIVE"], "60s")
    assert (result.stderr, result.stdout) == ("a is ACCEPTED\na is PROVISIONING\n", "a is ACTIVE\n")


@pytest.mark.parametrize(("states", "words"), [([], "gave no answer"), (["ACCEPTED"], "still ACCEPTED")])
def test_the_timeout_holds_while_status_hangs(wait, states, words):
    result = wait(states, "1s")
    assert (result.exit_code, words in result.stderr) == (3, True)


def test_a_wait_with_no_time_still_looks_once(wait):
    assert wait(["ACTIVE"], "0").exit_code == 0
