"""Where the client's calls go, and with what."""

import contextlib
import json
import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import trustme

from sliceq import Client, Refused, SliceqError, Unavailable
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


class Handler(BaseHTTPRequestHandler):
    """It keeps connections open, and answers with the caller's port."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        body = json.dumps({"port": self.client_address[1], "path": self.path}).encode()
        self.send_response(200)
        self.send_header("content-length", str(len(body) + ("/logs" in self.path)))
        self.end_headers()
        self.wfile.write(body)
        if "/logs" in self.path or "hangUp" in self.path:
            self.close_connection = True
            self.connection.shutdown(socket.SHUT_RDWR)
            self.server.hung_up.set()

    def do_POST(self):
        body = json.dumps({"error": {"status": "INVALID_ARGUMENT", "message": "too large"}}).encode()
        self.send_response(413)
        self.send_header("content-length", str(len(body)))
        self.send_header("connection", "close")
        self.end_headers()
        self.wfile.write(body)

    def do_CONNECT(self):
        """A tunnel, at whose other end is this same server, with TLS."""
        self.server.tunnels.append((self.path, self.headers["proxy-authorization"], self.headers["authorization"]))
        self.send_response(200)
        self.end_headers()
        self.close_connection = True
        with contextlib.suppress(OSError), self.server.tls.wrap_socket(self.connection, server_side=True) as inner:
            Handler(inner, self.client_address, self.server)

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.hung_up, server.tunnels = f"http://127.0.0.1:{server.server_port}", threading.Event(), []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_connection_is_used_again_until_the_server_hangs_up(server):
    with Client(server.url, retry_seconds=0) as client:
        first = client.read("fleet")["port"]
        assert client.read("hangUp")["port"] == first
        server.hung_up.wait()
        assert client.read("fleet")["port"] != first


def test_threads_that_share_a_client_each_get_their_own_answers(server):
    paths = [f"path{number}" for number in range(40)]
    with Client(server.url, retry_seconds=0) as client, ThreadPoolExecutor(8) as threads:
        assert [each["path"].rpartition("/")[2] for each in threads.map(client.read, paths)] == paths


def test_a_log_that_is_cut_short_does_not_pass_for_whole(server):
    with Client(server.url, project="vision", location="lab") as client, pytest.raises(Unavailable, match="cut short"):
        list(client.logs("a"))


def test_a_refusal_that_comes_before_the_body_is_all_sent_is_read(server):
    with Client(server.url, retry_seconds=0) as client, pytest.raises(Refused, match="too large"):
        client.submit({"create": {"padding": "x" * 20_000_000}})


def test_tls_passes_through_a_proxy_unread_and_its_certificate_is_checked(server, monkeypatch, tmp_path):
    authority, behind = trustme.CA(), f"127.0.0.1:{free_ports(1)[0]}"
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    server.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(server.tls)
    monkeypatch.setenv("https_proxy", server.url.replace("//", "//ada:a%40b@"))
    monkeypatch.setenv("no_proxy", "")
    with Client(f"https://{behind}", token="secret", tls_ca=tmp_path / "ca.pem") as client:
        assert client.read("fleet")["path"] == "/sliceq/v1/fleet"
    assert server.tunnels == [(behind, "Basic YWRhOmFAYg==", None)]
    with pytest.raises(SliceqError, match="is not trusted"):
        Client(f"https://{behind}").read("fleet")


@pytest.mark.parametrize("proxy", ["socks5://127.0.0.1:1", "https://127.0.0.1:1", "http://127.0.0.1:x"])
def test_a_proxy_that_cannot_be_used_is_refused_and_not_gone_around(server, monkeypatch, proxy):
    monkeypatch.setenv("https_proxy", proxy)
    monkeypatch.setenv("no_proxy", "")
    with pytest.raises(SliceqError, match="cannot use the proxy"):
        Client(server.url.replace("http", "https"))
