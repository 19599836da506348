"""Where the client's calls go, and with what."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from sliceq import Client, SliceqError
from sliceq.runtime.ports import free_ports


class Echo(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"path": self.path, "login": self.headers["authorization"]}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def address():
    with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_urls_prefix_and_login_are_used_and_a_parameter_stays_text(address):
    assert Client(f"http://ada:a%40b@{address}/queue/").read("fleet", owner="a&b c", state=None) == {
        "path": "/queue/sliceq/v1/fleet?owner=a%26b%20c",
        "login": "Basic YWRhOmFAYg==",
    }


def test_the_usual_variables_choose_a_proxy(address, monkeypatch):
    closed = f"http://127.0.0.1:{free_ports(1)[0]}"
    monkeypatch.setenv("http_proxy", address)
    monkeypatch.setenv("no_proxy", "")
    assert Client(closed).read("fleet")["path"] == f"{closed}/sliceq/v1/fleet"
    monkeypatch.setenv("http_proxy", closed)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    assert Client(address).read("fleet")["path"] == "/sliceq/v1/fleet"


@pytest.mark.parametrize("url", ["ftp://127.0.0.1", "http://", "http://127.0.0.1:x", "http://[::1", "http://a b"])
def test_what_is_no_url_is_refused_before_any_call(url):
    with pytest.raises(SliceqError, match="is not a URL"):
        Client(url)
