"""HTTP connections to one server, directly or through the proxy that the environment names.

They are the standard library's, since any other HTTP client takes longer to load than a short command to run.
"""

import base64
import os
import select
import ssl
import threading
import time
from http.client import HTTPConnection, HTTPSConnection
from urllib.parse import SplitResult, unquote, urlsplit

from sliceq.model.errors import SliceqError

_CONNECT_SECONDS = 5
_IDLE_SECONDS = 5
"""Less than servers and proxies keep a silent connection."""


def base_url(url: str) -> str:
    return (url if "://" in url else f"http://{url}").rstrip("/")


def address_in(url: SplitResult) -> str:
    return url.netloc.rpartition("@")[2]


def basic_login(url: SplitResult) -> str | None:
    """The value of a header, from the user and password that the URL has."""
    if url.username is None:
        return None
    return "Basic " + base64.b64encode(unquote(f"{url.username}:{url.password or ''}").encode()).decode()


def _port_of(url: SplitResult) -> int:
    return url.port or (443 if url.scheme == "https" else 80)


def _proxy_for(server: SplitResult) -> SplitResult | None:
    if not any(name.lower().endswith("_proxy") for name in os.environ):  # spares the import
        return None
    from urllib.request import getproxies, proxy_bypass

    proxies = getproxies()
    if not (found := proxies.get(server.scheme) or proxies.get("all")) or proxy_bypass(address_in(server)):
        return None
    try:
        proxy = urlsplit(base_url(found))
        # The standard library cannot put TLS within TLS.
        schemes = ("http",) if server.scheme == "https" else ("http", "https")
        if proxy.scheme in schemes and proxy.hostname and _port_of(proxy):
            return proxy
    except ValueError:
        pass
    cure = f"Name one as http://HOST:PORT, or add {server.hostname} to no_proxy."
    raise SliceqError(f"sliceq cannot use the proxy that {server.scheme}_proxy or all_proxy names. {cure}")


def _was_hung_up(connection: HTTPConnection) -> bool:
    """A server has nothing else to say on an idle connection."""
    poll = select.poll()
    poll.register(connection.sock, select.POLLIN)
    return bool(poll.poll(0))


class Connections:
    """Threads may share it. Each call takes a connection for itself, and gives it back for the next."""

    def __init__(self, server: SplitResult, trust: ssl.SSLContext | None) -> None:
        self._server, self._trust, self._proxy = server, trust, _proxy_for(server)
        login = basic_login(self._proxy) if self._proxy else None
        self._proxy_headers = {"proxy-authorization": login} if login else {}
        self._idle: list[tuple[HTTPConnection, float]] = []
        """Each with the time at which it was given back."""
        self._lock = threading.Lock()

    def addressed(self, target: str, headers: dict[str, str]) -> tuple[str, dict[str, str]]:
        """A proxy reads plain HTTP, and so gets the whole URL and its own login. TLS passes through it unread."""
        headers = {"host": address_in(self._server), **headers}
        if self._proxy and self._server.scheme == "http":
            return f"http://{address_in(self._server)}{target}", headers | self._proxy_headers
        return target, headers

    def take(self) -> HTTPConnection:
        """It is open. If this raises, nothing has been sent."""
        with self._lock:
            while self._idle:
                connection, since = self._idle.pop()
                if time.monotonic() - since < _IDLE_SECONDS and not _was_hung_up(connection):
                    return connection
                connection.close()
        connection = self._new()
        try:
            connection.connect()
        except BaseException:
            connection.close()
            raise
        return connection

    def _new(self) -> HTTPConnection:
        peer = self._proxy or self._server
        if "https" not in (peer.scheme, self._server.scheme):
            return HTTPConnection(peer.hostname or "", _port_of(peer), timeout=_CONNECT_SECONDS)
        self._trust = self._trust or ssl.create_default_context()
        connection = HTTPSConnection(peer.hostname or "", _port_of(peer), timeout=_CONNECT_SECONDS, context=self._trust)
        if self._proxy and self._server.scheme == "https":
            connection.set_tunnel(self._server.hostname or "", _port_of(self._server), self._proxy_headers)
        return connection

    def give_back(self, connection: HTTPConnection) -> None:
        """Once its answer has been read to the end."""
        if connection.sock is not None:  # or the server said that it would close it
            with self._lock:
                self._idle.append((connection, time.monotonic()))

    def close(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop()[0].close()
