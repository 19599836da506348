"""The client's HTTP: retries, and errors as exceptions.

It uses httpcore, the engine of httpx, since httpx itself takes as long to load as all the rest of a short command.
The services import this file and call nobody, so httpcore waits for its first use.
"""

import base64
import contextlib
import json
import os
import ssl
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import SplitResult, quote, unquote, urlencode, urlsplit

from sliceq.client.logins import Session
from sliceq.model.errors import NO_ANSWER_YET, Code, Refused, SliceqError, Unanswered, Unavailable

if TYPE_CHECKING:
    import httpcore

_CONNECT_SECONDS, _READ_SECONDS = 5, 30
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.1, 1


class ServerSentEvent(NamedTuple):
    id: str
    data: str


def base_url(url: str) -> str:
    return (url if "://" in url else f"http://{url}").rstrip("/")


def trusting(authority: Path | str | None) -> ssl.SSLContext | None:
    """None trusts the usual authorities."""
    try:
        return ssl.create_default_context(cafile=authority) if authority else None
    except OSError as error:
        raise SliceqError(f"{authority} is not a PEM certificate ({error.strerror}).") from None


def _split(url: str) -> SplitResult:
    try:
        parts = urlsplit(base_url(url))
        is_whole = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError as error:
        raise SliceqError(f"{url} is not a URL: {error}") from None
    if not (is_whole and url.isascii() and url.isprintable() and " " not in url):
        raise SliceqError(f"{url} is not a URL such as https://sliceq.example.com:8080")
    return parts


def _address(url: SplitResult) -> str:
    return url.netloc.rpartition("@")[2]


def _login(url: SplitResult) -> tuple[bytes, bytes] | None:
    return None if url.username is None else (unquote(url.username).encode(), unquote(url.password or "").encode())


def _no_answer() -> tuple[type[Exception], ...]:
    import httpcore

    return httpcore.NetworkError, httpcore.TimeoutException, httpcore.ProtocolError, httpcore.ProxyError


def _was_never_sent(error: Exception) -> bool:
    import httpcore

    return isinstance(
        error, httpcore.ConnectError | httpcore.ConnectTimeout | httpcore.PoolTimeout | httpcore.ProxyError
    )


def _proxy_for(url: SplitResult) -> "httpcore.Proxy | None":
    if not any(name.lower().endswith("_proxy") for name in os.environ):  # spares the import
        return None
    from urllib.request import getproxies, proxy_bypass

    import httpcore

    proxies = getproxies()
    if not (found := proxies.get(url.scheme) or proxies.get("all")) or proxy_bypass(_address(url)):
        return None
    proxy = urlsplit(base_url(found))
    return httpcore.Proxy(f"{proxy.scheme}://{_address(proxy)}", auth=_login(proxy))


def _authorization(url: SplitResult, token: str | None) -> dict[str, str]:
    if login := _login(url):
        return {"authorization": f"Basic {base64.b64encode(b':'.join(login)).decode()}"}
    token = token and token.strip()
    if token and not (token.isascii() and token.isprintable()):  # h11 would quote it in its complaint
        raise SliceqError("The token has characters that no token has; copy it again.")
    return {"authorization": f"Bearer {token}"} if token else {}


class Transport:
    """A `path` is below `/sliceq/v1/`, and already quoted. A parameter that is None is left out."""

    def __init__(self, url: str, token: str | None, retry_seconds: float, trust: ssl.SSLContext | None) -> None:
        import httpcore

        self.url = base_url(url)
        self.trust = trust
        self._parts = _split(url)
        self._authorization = _authorization(self._parts, token)
        self.session: Session | None = None
        self._retry_seconds = retry_seconds
        self._pool = httpcore.ConnectionPool(trust, _proxy_for(self._parts), max_connections=100, keepalive_expiry=5)

    @property
    def authorization(self) -> dict[str, str]:
        return _authorization(self._parts, self.session.token()) if self.session else self._authorization

    def close(self) -> None:
        self._pool.close()

    def url_of(self, path: str, **params: Any) -> str:
        query = urlencode([(key, value) for key, value in params.items() if value is not None], True, quote_via=quote)
        root = f"{self._parts.scheme}://{_address(self._parts)}{self._parts.path}"
        return f"{root}/sliceq/v1/{path}{'?' * bool(query)}{query}"

    def get(self, path: str, **params: Any) -> bytes:
        return self._call(self.url_of(path, **params))

    def poll(self, path: str, seconds: float, **params: Any) -> bytes:
        """A read that the server may hold for `seconds`. It is tried once, and given little longer."""
        with self._open(self.url_of(path, **params, waitSeconds=seconds), patience=seconds + 1) as response:
            return response.read()

    def post(self, path: str, body: Any) -> bytes:
        return self._call(self.url_of(path), json.dumps(body).encode())

    def post_as_nobody(self, path: str, body: Any) -> bytes:
        """For a step of signing in. It is tried once."""
        with self._open(self.url_of(path), json.dumps(body).encode(), as_nobody=True) as response:
            return response.read()

    def chunks(self, path: str, *, patience: float | None = _READ_SECONDS, **params: Any) -> Iterator[bytes]:
        """A body as it comes. It is tried once."""
        with self._open(self.url_of(path, **params), patience=patience) as response:
            try:
                yield from response.iter_stream()
            except _no_answer():
                raise Unavailable(f"The answer from sliceq at {self.url} was cut short; ask again.") from None

    def stream(self, path: str, **params: Any) -> Iterator[ServerSentEvent]:
        """It ends only by raising. Status writes each field of an event once, on one line."""
        rest = b""
        for chunk in self.chunks(path, **params):
            *messages, rest = (rest + chunk).split(b"\n\n")
            for message in messages:
                fields = {k: v.strip() for line in message.decode().split("\n") for k, _, v in [line.partition(":")]}
                if "id" in fields:
                    yield ServerSentEvent(fields["id"], fields.get("data", ""))
        raise Unavailable(f"sliceq at {self.url} closed the stream")

    @contextlib.contextmanager
    def _open(
        self, url: str, body: bytes | None = None, patience: float | None = _READ_SECONDS, as_nobody: bool = False
    ) -> "Iterator[httpcore.Response]":
        headers = {"host": _address(self._parts), **({} if as_nobody else self.authorization)}
        headers |= {} if body is None else {"content-type": "application/json"}
        timeout = {"connect": _CONNECT_SECONDS, "read": patience, "write": _READ_SECONDS, "pool": _READ_SECONDS}
        method = "GET" if body is None else "POST"
        try:
            with self._pool.stream(
                method, url, headers=[*headers.items()], content=body, extensions={"timeout": timeout}
            ) as response:
                if not 200 <= response.status < 300:
                    raise self.refusal(response.status, response.read())
                yield response
        except _no_answer() as error:
            if body is None or _was_never_sent(error):
                raise self.unreachable(error) from None
            raise Unanswered(f"sliceq at {self.url} gave no answer ({str(error) or type(error).__name__}).") from None

    def _call(self, url: str, body: bytes | None = None) -> bytes:
        deadline, pause = time.monotonic() + self._retry_seconds, _FIRST_PAUSE_SECONDS
        unanswered: Unanswered | None = None
        while True:
            try:
                with self._open(url, body) as response:
                    return response.read()
            except Unavailable as error:
                unanswered = error if isinstance(error, Unanswered) else unanswered
                if time.monotonic() + pause >= deadline:
                    raise unanswered or error from None
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    def unreachable(self, error: Exception) -> SliceqError:
        cause = str(error) or type(error).__name__
        if "CERTIFICATE_VERIFY_FAILED" in cause:
            return SliceqError(f"The certificate of {self.url} is not trusted ({cause}); see --tls-ca.")
        return Unavailable(f"Cannot reach sliceq at {self.url} ({cause}); check --url or SLICEQ_URL, and that it runs.")

    def refusal(self, status: int, body: bytes) -> SliceqError:
        try:
            error = json.loads(body)["error"]
            code, message = Code.__members__.get(error["status"], Code.UNKNOWN), str(error["message"])
        except (ValueError, LookupError, TypeError):
            failure = Unanswered if status >= 500 else SliceqError  # a proxy may have passed the call on
            return failure(f"{self.url} answered {status}, and not as sliceq does.")
        if code is Code.UNAUTHENTICATED and self.session and self.session.outage:
            return Unavailable(f"Your sign-in has expired, and cannot be renewed yet: {self.session.outage}")
        if code is Code.UNAVAILABLE:
            return Unanswered(message) if message.startswith(NO_ANSWER_YET) else Unavailable(message)
        return Refused(code, message)
