"""A command that fails has changed nothing."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from sliceq import Refused, TimedOut, Unavailable
from sliceq.client import Client
from sliceq.runtime.ports import free_ports
from sliceq_cli import slow_answers
from sliceq_cli.slow_answers import after, answer_to

CREATE = {"create": {"queuedResourceId": "train"}}


def error(status, code, reason=None):
    return status, json.dumps({"error": {"status": code, "message": "no", "reason": reason or code}})


SLOW, STARTING, MADE = error(503, "UNAVAILABLE", "NO_ANSWER_YET"), error(503, "UNAVAILABLE"), (200, '{"uid": "l/1"}')
CUT, PROXY_GAVE_UP = (None, ""), (504, "<h1>Gateway Time-out</h1>")


class Scripted(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.ids.append(json.loads(self.rfile.read(int(self.headers["content-length"])))["create"]["requestId"])
        status, body = self.server.replies.pop(0)
        if status:
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def status(monkeypatch):
    monkeypatch.setattr(slow_answers, "_PAUSE_SECONDS", 0)
    with ThreadingHTTPServer(("127.0.0.1", 0), Scripted) as server:
        server.ids, server.told = [], []
        server.connection = Client(f"http://127.0.0.1:{server.server_port}", retry_seconds=0)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("first", [SLOW, CUT, PROXY_GAVE_UP])
def test_a_command_that_may_have_arrived_is_repeated_under_its_id_until_it_is_answered(status, first):
    status.replies = [first, *[STARTING, SLOW] * 5, MADE]
    assert answer_to(status.connection, CREATE, status.told.append) == {"uid": "l/1"}
    assert (len(status.ids), len(set(status.ids)), len(status.told)) == (12, 1, 1)


def test_a_command_that_cannot_have_arrived_fails_at_once(status):
    status.replies = [STARTING]
    for connection in (status.connection, Client(f"http://127.0.0.1:{free_ports(1)[0]}", retry_seconds=0)):
        with pytest.raises(Unavailable):
            answer_to(connection, CREATE, status.told.append)
    assert status.told == []


def test_the_clients_own_retries_do_not_hide_that_a_try_may_have_arrived(status):
    status.replies = [CUT, STARTING, MADE]
    assert answer_to(Client(f"http://127.0.0.1:{status.server_port}", retry_seconds=0.25), CREATE, print)


def test_a_wait_that_ends_with_no_answer_says_that_the_request_may_still_be_made(status):
    status.replies = [SLOW, SLOW, error(401, "UNAUTHENTICATED")]
    with pytest.raises(TimedOut, match="train may still be made"):
        answer_to(status.connection, CREATE, status.told.append, after(0))
    with pytest.raises(Refused):
        answer_to(status.connection, CREATE, status.told.append)
    assert "train may still be made" in status.told[-1]
